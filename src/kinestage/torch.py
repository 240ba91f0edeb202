"""Rollouts under PyTorch's autograd, which need the `torch` extra. Tensors share their memory with the arrays."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from kinestage.errors import KinestageError, MissingExtraError
from kinestage.fused.kernels.ports import DYNAMIC_STATE
from kinestage.model.array import on_host
from kinestage.model.state import Control, State
from kinestage.solvers.gradients.backward import HELD_INPUTS, WRT
from kinestage.solvers.gradients.parameters import PARAMETERS
from kinestage.solvers.gradients.pullback import Pullback
from kinestage.solvers.solver import SolverMuJoCo
from kinestage.spatial import Arr

if find_spec("torch") is None:
    raise MissingExtraError.of("kinestage.torch", "torch")

import torch

__all__ = ["rollout"]


def rollout(
    solver: SolverMuJoCo,
    state: State,
    controls: torch.Tensor,
    record: Iterable[str] = ("joint_q",),
    values: Mapping[str, torch.Tensor] | None = None,
    *,
    control: Control | None = None,
    dt: float | None = None,
    substeps: int = 1,
) -> dict[str, torch.Tensor]:
    """Do what `solver.rollout` does, and return tensors that autograd can differentiate once.

    Args:
        solver: The solver.
        state: The start, which becomes the end.
        controls: (steps, worlds, inputs), on the CPU.
        record: As in `rollout`.
        values: Tensors to write first, by name: the state's "joint_q", "joint_qd" and "act", or any `wrt` of
            `rollout_vjp`. Each has as many entries as its array, such as (worlds, bodies) for "body_mass". They stay
            in the state, the control or the model.
        control: As in `rollout`. It is needed if `values` has one of its fields.
        dt: As in `step`.
        substeps: Steps per row of `controls`.
    """
    given, inputs = {"controls": controls, **(values or {})}, _array("controls", controls)
    _write(solver, state, control, {name: _array(name, each) for name, each in (values or {}).items()})
    tracked = {name: each for name, each in given.items() if each.requires_grad and torch.is_grad_enabled()}
    if not tracked:
        records = solver.rollout(state, inputs, record, control=control, dt=dt, substeps=substeps)
        return {name: torch.from_numpy(each) for name, each in records.items()}
    wrt = [name for name in tracked if name in WRT]
    records, pullback = solver.rollout_vjp(state, inputs, record, wrt, control=control, dt=dt, substeps=substeps)
    return dict(zip(records, _Rollout.apply(records, pullback, list(tracked), *tracked.values())))


def _array(name: str, tensor: torch.Tensor) -> Arr:
    if not isinstance(tensor, torch.Tensor) or tensor.device.type != "cpu":
        raise TypeError(f"{name} must be a tensor on the CPU, got {getattr(tensor, 'device', type(tensor).__name__)}")
    return np.asarray(tensor.detach().numpy())


def _write(solver: SolverMuJoCo, state: State, control: Control | None, values: Mapping[str, Arr]) -> None:
    """Write values where they belong, and have the solver take them up. If one is refused, none is written."""
    targets = {}
    for name, each in values.items():
        if name not in (*DYNAMIC_STATE, *WRT):
            raise ValueError(f"values has {name!r}; the choices are {', '.join((*DYNAMIC_STATE, *WRT))}")
        owner = state if name in (*DYNAMIC_STATE, "body_f") else control if name in HELD_INPUTS else solver.model
        if owner is None:
            raise ValueError(f"values has {name!r}, so a control must be given to hold it")
        targets[name] = owner.get_field("mujoco:act" if name == "act" else name)
        if each.size != np.prod(targets[name].shape):
            raise ValueError(f"{name} must have as many entries as {targets[name].shape}, got {each.shape}")
    columns = {name: np.array(on_host(each)) for name, each in targets.items() if name in PARAMETERS}
    try:
        for name in columns:
            targets[name].assign(values[name].reshape(targets[name].shape))
        if columns:
            solver.notify_model_changed()
    except KinestageError:
        for name, before in columns.items():
            targets[name].assign(before)
        raise
    for name in targets.keys() - columns.keys():
        targets[name].assign(values[name].reshape(targets[name].shape))


class _Rollout(torch.autograd.Function):  # type: ignore[misc]
    """Ties a finished rollout's records to the tensors that it came from."""

    @staticmethod
    def forward(
        context: Any, records: Mapping[str, Arr], pullback: Pullback, names: list[str], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        context.set_materialize_grads(False)
        context.pullback, context.records = pullback, list(records)
        context.shapes = {name: each.shape for name, each in zip(names, tensors)}
        return tuple(map(torch.from_numpy, records.values()))

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, *weights: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        given = {name: each.numpy() for name, each in zip(context.records, weights) if each is not None}
        gradients = context.pullback(**given)
        return (
            None,
            None,
            None,
            *(torch.from_numpy(gradients[name]).view(shape) for name, shape in context.shapes.items()),
        )
