"""Error classes, and the log of recoverable decisions."""

import logging
from collections.abc import Iterable
from typing import Any

logger = logging.getLogger("kinestage")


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
        records: After a rollout, what it recorded, with NaN for those worlds.
    """

    records: Any = None

    def __init__(self, worlds: Iterable[int], cause: str = "a position, velocity or force is NaN or huge") -> None:
        self.worlds = sorted(int(world) for world in worlds)
        super().__init__(self.worlds, cause)

    def __str__(self) -> str:
        shown = ", ".join(map(str, self.worlds[:8])) + (", ..." if len(self.worlds) > 8 else "")
        return (
            f"{len(self.worlds)} world(s) diverged ({shown}): {self.args[1]}. They keep their input state. "
            "Reset them, or use a smaller timestep or the implicitfast integrator."
        )


def diagnose(code: str, message: str, prim_path: str | None = None, level: int = logging.WARNING) -> None:
    """Log a recoverable decision to the `kinestage` logger, with `diagnostic_code` and `prim_path` attached."""
    text = f"{prim_path}: {message}" if prim_path else message
    logger.log(level, "%s", text, extra={"diagnostic_code": code, "prim_path": prim_path})
