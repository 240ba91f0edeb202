"""Results by name, and where they came from, so that a view can select from them."""

from typing import Any, NamedTuple

from kinestage.spatial import Arr

OUTPUT_TABLES = {
    **dict.fromkeys(("sensors", "sensordata"), "mujoco:sensordata"),
    "actuator_force": "mujoco:output",
    **dict.fromkeys(("tendon_length", "tendon_velocity"), "mujoco:tendon"),
    **dict.fromkeys(("qacc", "qfrc_actuator", "qfrc_bias", "qfrc_constraint", "mass_matrix"), "joint_dof"),
    "site_q": "site",
}
"""What each output has an entry for."""


class Origin(NamedTuple):
    """The model that results are of, their worlds or None for all, and whether they have a first axis of steps."""

    identity: str
    worlds: Arr | None
    stepped: bool


class Outputs(dict[str, Any]):
    """Results by name, which are also attributes. `View.get` selects from them by label."""

    origin: Origin | None = None

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no {name!r} here; there are: {', '.join(self)}") from None

    def with_origin(self, origin: Origin) -> "Outputs":
        """Note where these results came from, and return them."""
        self.origin = origin
        return self
