"""What a runtime keeps for its derivatives."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from kinestage.errors import diagnose, undiagnosed
from kinestage.fused.cpu.derivatives import DerivativeKernels, undifferentiable
from kinestage.fused.cpu.launch import Launcher
from kinestage.fused.support import ITERATIONS_TO_CONVERGE
from kinestage.jit.loading import why_no_machine_code
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.materials import NUMBERS, Blends
from kinestage.solvers.backends.base import Backend
from kinestage.solvers.gradients.parameters import Parameters
from kinestage.spatial import Arr

_MOST_KERNEL_SETS = 4


class Derivatives:
    """A compiled model's kernels of derivatives, which are loaded when they are first needed.

    Attributes:
        copies: The backend that finite differences last used, by its cohort and the places of the worlds in that.
    """

    def __init__(self, compiled: CompiledModel, threads: int) -> None:
        self.compiled, self.threads = compiled, threads
        self._known_signs, self._said = dict[tuple[int, str], Arr](), set[str]()
        self._kernels: dict[frozenset[str], DerivativeKernels] = {}
        self._loose: Derivatives | None = None
        self._parameters: dict[tuple[str, ...], Parameters] = {}
        self.copies: dict[tuple[int, bytes], Backend] = {}

    def forget_values(self) -> None:
        """Drop what an edit outdates."""
        self._loose, self._parameters, self.copies = None, {}, {}

    def parameters(self, keys: tuple[str, ...]) -> Parameters:
        """Return some columns as they are now."""
        if keys not in self._parameters:
            self._parameters = {keys: Parameters(self.compiled, keys, self._known_signs)}
        return self._parameters[keys]

    @cached_property
    def obstacle(self) -> str | None:
        """What in the model has no analytic derivative, or None."""
        found = (undifferentiable(each.mj_model, each.values) for each in self.compiled.cohorts)
        return next(filter(None, found), None) or why_no_machine_code()

    @cached_property
    def iterations(self) -> int | None:
        """The least limit on the solver's iterations, if it is so low that a step may stop short of the solution."""
        least = min(each.mj_model.opt.iterations for each in self.compiled.cohorts)
        return least if least < ITERATIONS_TO_CONVERGE else None

    def say_once(self, code: str, message: str) -> None:
        """Give a diagnostic, unless it has been given."""
        if message not in self._said:
            self._said.add(message)
            diagnose(code, message)

    def free_in(self, keys: Collection[str]) -> "Derivatives":
        """Return those of a reading of the model in which some columns may move.

        Materials that have never been edited are blended in a way that holds only for their very numbers.
        """
        compiled = self.compiled
        blends = (each.translation.cohort.decided.get(Blends) for each in compiled.cohorts)
        if set(keys).isdisjoint(NUMBERS) or all(each is None or each.numbers is None for each in blends):
            return self
        if self._loose is None:
            step = None if compiled.step == compiled.timestep else compiled.step
            with undiagnosed():
                self._loose = Derivatives(
                    CompiledModel(compiled.model, compiled.overrides, None, step, loose=True), self.threads
                )
        return self._loose

    def values(self) -> list[Mapping[str, Arr]]:
        """Return each cohort's per-world fields. Edits show in them."""
        return [each.values for each in self.compiled.cohorts]

    def kernels(self, fields: Collection[str] = ()) -> DerivativeKernels:
        """Return those that differentiate by some fields. Give them their values before each use."""
        key = frozenset(fields)
        kernels = self._kernels.pop(key, None) or DerivativeKernels(self.compiled.plans(), self.threads, key)
        self._kernels = dict([*self._kernels.items(), (key, kernels)][-_MOST_KERNEL_SETS:])
        return kernels


def in_float64(arrays: Mapping[str, Arr]) -> dict[str, Arr]:
    """Return ports as the kernels of derivatives read them, without a copy of those that are so already."""
    return {
        name: np.ascontiguousarray(each, float if each.dtype.kind == "f" else None) for name, each in arrays.items()
    }


def failed_worlds(launcher: Launcher, among: Arr) -> Arr:
    """Return those of some worlds that a launcher's last call has failed in."""
    return among.compress(launcher.status[among])
