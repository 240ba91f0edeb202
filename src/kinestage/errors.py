"""Error classes, and the log of recoverable decisions."""

import contextlib
import contextvars
import logging
from collections.abc import Iterable, Iterator
from typing import Any

logger = logging.getLogger("kinestage")
_silenced = contextvars.ContextVar("silenced", default=False)


class KinestageError(Exception):
    """Base of the errors that Kinestage defines."""


class InvalidPhysicsError(KinestageError, ValueError):
    """The input is malformed."""


class UnsupportedPhysicsError(KinestageError, NotImplementedError):
    """The input is valid, but simulating it would mean dropping some of its physics."""


class StageError(KinestageError, RuntimeError):
    """A stage read or write broke the ordinal rules, or a binding no longer fits its stage."""


class MissingExtraError(KinestageError, ImportError):
    """A feature needs an optional dependency that is not installed."""

    @classmethod
    def of(cls, feature: str, extra: str) -> "MissingExtraError":
        """Return the error that gives the install line for `extra`."""
        return cls(f"{feature} needs the {extra!r} extra. In the Kinestage checkout, run: pip install '.[{extra}]'")


class SimulationError(KinestageError, RuntimeError):
    """Some worlds diverged. They keep their input state, and all others finished the step.

    Attributes:
        worlds: Indices of the diverged worlds, ascending.
        cause: What went wrong.
        advice: What may keep it from happening, if anything is known to.
        records: After a rollout, what it recorded, with NaN for those worlds; after `linearize`, likewise its result.
        pullback: After `rollout_vjp`, one that leaves those worlds out.
    """

    records: Any = None
    pullback: Any = None

    def __init__(self, worlds: Iterable[int], error: str = "", implicit: bool = False) -> None:
        """`error` is MuJoCo's or the kernel's, if there was one; `implicit` says that such an integrator is in use."""
        self.worlds = sorted(int(world) for world in worlds)
        self.cause = (
            f"the step stopped with an error: {' '.join(error.split())}"
            if error
            else "a position, velocity or force is NaN or huge"
        )
        self.advice = (
            f"a smaller timestep, {'' if implicit else 'the implicitfast integrator, '}or gentler gains or controls"
        )
        self.advice = "" if error else self.advice
        super().__init__(self.worlds, error, implicit)

    def _counted(self, what: str) -> str:
        shown = ", ".join(map(str, self.worlds[:8])) + (", ..." if len(self.worlds) > 8 else "")
        return f"{len(self.worlds)} world(s) {what} ({shown})"

    def __str__(self) -> str:
        way_out = f" Reset them, or use {self.advice}." if self.advice else ""
        return f"{self._counted('diverged')}: {self.cause}. They keep their input state.{way_out}"


class GradientError(SimulationError):
    """Some worlds finished a rollout, but have no gradient.

    Attributes:
        gradients: What the pullback would have returned, with zeros for those worlds.
    """

    def __init__(self, worlds: Iterable[int], cause: str = "", gradients: Any = None) -> None:
        super().__init__(worlds)
        self.cause, self.advice, self.gradients, self.args = cause, "", gradients, (self.worlds, cause)

    def __str__(self) -> str:
        return f"{self._counted('have no gradient')}, because of {self.cause}. `.gradients` has the others'."


def diagnose(code: str, message: str, prim_path: str | None = None, level: int = logging.WARNING) -> None:
    """Log a recoverable decision to the `kinestage` logger, with `diagnostic_code` and `prim_path` attached."""
    text = f"{prim_path}: {message}" if prim_path else message
    if not _silenced.get():
        logger.log(level, "%s", text, extra={"diagnostic_code": code, "prim_path": prim_path})


@contextlib.contextmanager
def undiagnosed() -> Iterator[None]:
    """Drop this thread's diagnostics, where they would repeat or be about something that is not simulated."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)
