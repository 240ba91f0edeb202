"""All that a command prints: results, diagnostics, progress, and the one message of a failure."""

import logging
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import NamedTuple, Self

from kinestage.cli.importing import as_flags
from kinestage.errors import KinestageError, logger
from kinestage.scenes.text import printable

_SHOWN_PER_CODE = 3
_ANNOUNCED = ("fused-compile", "mesh-decomposing")


class Diagnostic(NamedTuple):
    """A recoverable decision."""

    level: str
    code: str
    prim: str | None
    message: str


class Terminal(logging.Handler):
    """The context of one command. An exception inside becomes a message and an exit status.

    Attributes:
        diagnostics: All that were logged so far, in order and each once.
    """

    def __init__(self, *, show_diagnostics: bool = True) -> None:
        super().__init__(logging.INFO)
        self.diagnostics: dict[Diagnostic, None] = {}
        self._show_diagnostics = show_diagnostics
        self._counts: Counter[str] = Counter()
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        _silence_mujoco()
        self._undo.callback(logger.setLevel, logger.level)
        self._undo.callback(logger.removeHandler, self)
        logger.setLevel(logging.INFO)
        logger.addHandler(self)
        # Being terminated then cleans up as Ctrl-C does.
        self._undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._undo.close()
        for code, count in self._counts.items():
            if count > _SHOWN_PER_CODE:
                self.note(f"warning [{code}]: {count - _SHOWN_PER_CODE} more; `kinestage inspect` lists them all")
        if error is None or isinstance(error, BrokenPipeError | SystemExit) or os.environ.get("KINESTAGE_TRACEBACK"):
            return
        if isinstance(error, KeyboardInterrupt):
            self.note("interrupted")
            raise SystemExit(130)
        first, *others = explain(error).split("\n")
        self.note(f"error: {first}")
        for line in others:
            self.note(f"  {line}")
        raise SystemExit(1)

    def emit(self, record: logging.LogRecord) -> None:
        """Keep a diagnostic, and print it if it is one of the first warnings of its kind."""
        code, prim = getattr(record, "diagnostic_code", "other"), getattr(record, "prim_path", None)
        text, level = record.getMessage(), record.levelname.lower()
        diagnostic = Diagnostic(level, code, prim, text.removeprefix(f"{prim}: "))
        if diagnostic in self.diagnostics:
            return
        self.diagnostics[diagnostic] = None
        if self._show_diagnostics and code in _ANNOUNCED:
            self.note(text)
        elif self._show_diagnostics and record.levelno >= logging.WARNING:
            self._counts[code] += 1
            if self._counts[code] <= _SHOWN_PER_CODE:
                self.note(f"{level} [{code}]: {text}")

    def say(self, *lines: str) -> None:
        """Print results to standard output."""
        text, encoding = "\n".join(map(printable, lines)), getattr(sys.stdout, "encoding", "ascii")  # it may be closed
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)

    def note(self, line: str) -> None:
        """Print a remark to standard error."""
        print(printable(line), file=sys.stderr, flush=True)

    @contextmanager
    def progress(self, total: int) -> Iterator[Callable[[int], None]]:
        """Show a bar on standard error, and give the function that sets how much is done."""
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

        columns = ("simulating", BarColumn(), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True))
        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        with Progress(*columns, console=console, redirect_stdout=False, refresh_per_second=4) as bar:
            task = bar.add_task("", total=total)
            yield lambda done: bar.update(task, completed=done)


def explain(error: BaseException) -> str:
    """Return what went wrong, for someone who does not see the code."""
    if isinstance(error, MemoryError):
        return f"not enough memory: {str(error) or 'use fewer worlds, or record less'}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, KinestageError | ValueError | OSError):
        return as_flags(str(error).strip())
    return f"unexpected {type(error).__name__}: {str(error).strip()} (set KINESTAGE_TRACEBACK=1 to see where)"


def _silence_mujoco() -> None:
    """MuJoCo would repeat our errors on the terminal, and in MUJOCO_LOG.TXT in the working folder."""
    import mujoco

    config = mujoco.MjLogConfig.get()
    config.logto_file = config.logto_console = False
    config.set()
