"""MuJoCo's messages, in our form."""

import contextlib
import re
import threading
import warnings
from collections.abc import Iterator

import mujoco

from kinestage.errors import diagnose

_LISTENING = threading.RLock()  # both ways to hear warnings are global to the process


def one_line(message: object) -> str:
    """Return one of MuJoCo's errors or warnings as a single line."""
    return "; ".join(re.sub(r"^(XML )?Error: ", "", line.strip()) for line in str(message).splitlines() if line.strip())


@contextlib.contextmanager
def warnings_as_diagnostics(subject: str | None) -> Iterator[None]:
    """Turn MuJoCo's warnings about `subject` into diagnostics; None drops them, where they would repeat.

    Left alone, MuJoCo prints some of them, and writes a log into the working folder.
    """
    heard: list[str] = []
    with _LISTENING, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        previous = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(heard.append)
        try:
            yield
        finally:
            mujoco.set_mju_user_warning(previous)
    for message in dict.fromkeys([*heard, *(str(each.message) for each in caught)]) if subject else ():
        diagnose("mujoco-warning", f"{subject}: {one_line(message)}")
