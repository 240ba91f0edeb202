"""MuJoCo's columns, and the fields that only its compiler can size. Saved models name this module."""

from functools import partial

from kinestage.mjmodel.columns import declare_columns
from kinestage.model.model import Model
from kinestage.model.schema import Schema
from kinestage.model.state import State
from kinestage.spatial import Arr


def declare_mujoco(schema: Schema) -> None:
    """Declare all `mujoco:` tables, columns and fields."""
    declare_columns(schema)
    schema.state_completers.append(_complete_state)
    for name in ("actuator_actadr", "actuator_actnum", "actuator_outnum", "sensor_adr", "sensor_size"):
        schema.model_arrays[f"mujoco:{name}"] = partial(_compiled_index, name)


# These load MuJoCo, which building a model does not need.


def _complete_state(model: Model, state: State) -> None:
    from kinestage.solvers.states import complete_state

    complete_state(model, state)


def _compiled_index(name: str, model: Model) -> Arr:
    from kinestage.solvers.states import compiled_now

    return compiled_now(model).index(name)
