"""MuJoCo's messages, in our form."""

import contextlib
import ctypes
import os
import re
import threading
import warnings
from collections.abc import Iterator

import mujoco

from kinestage.errors import diagnose
from kinestage.fused.library import symbol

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


class _Muted:
    """In a `with` statement, keeps MuJoCo from printing its warnings and from logging them to a file, on any thread.

    A callback that the program has set for them stays in place.
    """

    def __init__(self) -> None:
        self._callback = ctypes.c_void_p.from_address(symbol("mju_user_warning"))
        self._nothing, self._users = symbol("mj_version"), list[None]()

    def __enter__(self) -> None:
        self._users.append(None)
        if not self._callback.value:
            self._callback.value = self._nothing

    def __exit__(self, *_: object) -> None:
        self._users.pop()
        if not self._users and self._callback.value == self._nothing:
            self._callback.value = None


muted = _Muted()


def _unlock() -> None:
    global _LISTENING
    _LISTENING = threading.RLock()


if hasattr(os, "register_at_fork"):  # another thread may have held it
    os.register_at_fork(after_in_child=_unlock)
