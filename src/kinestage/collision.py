"""Newton's collision pipeline, over MuJoCo's collision."""

from typing import Any

from kinestage import solvers
from kinestage.errors import UnsupportedPhysicsError, diagnose
from kinestage.model.model import Model
from kinestage.model.state import State
from kinestage.solvers.observing.contacts import RigidContacts, contact_room

# Newton's keywords for the sizes of its buffers, for how it searches, and for particles.
_NEEDLESS = {"broad_phase", "deterministic", "max_triangle_pairs", "publish_capacity", "shape_pairs_max"}
_NEEDLESS |= {"soft_contact_gap", "soft_contact_max", "verify_buffers", "contact_reduction_hashtable_size_factor"}
# Those that tune which points its own narrow phase finds.
_TUNING = {"reduce_contacts", "body_pair_reduction", "speculative_contact_gap_max", "include_static_kinematic_pairs"}
_TUNING |= {"contact_matching", "contact_matching_pos_threshold", "contact_matching_normal_dot_threshold"}
# Those that would change which shapes touch, or how.
_REFUSED = {"shape_pairs_filtered", "narrow_phase", "sdf_hydroelastic_config", "requires_grad", "contact_report"}
_REFUSED |= {"enable_rigid_soft_full_surface_contact", "dynamic_shape_scale"}


class CollisionPipeline:
    """Finds the contacts that the model's latest solver would act on. Without a solver, it uses one of its own.

    Args:
        model: The model.
        rigid_contact_max: How many contacts of all worlds its `Contacts` hold; None: `get_max_contact_count()`.
        **options: Newton's other keywords. Those that tune its own narrow phase get a diagnostic, and those that would
            change the physics are refused.
    """

    device, soft_contact_max = "cpu", 0

    def __init__(self, model: Model, *, rigid_contact_max: int | None = None, **options: Any) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"model must be the result of builder.finalize(), got {model!r}")
        for name, value in options.items():
            if name not in _NEEDLESS | _TUNING | _REFUSED:
                raise TypeError(f"unknown option {name!r}; the options are: {', '.join(sorted(_NEEDLESS | _TUNING))}")
            if name in _REFUSED and value is not None and value is not False:
                raise UnsupportedPhysicsError(f"{name} is not supported: contacts are always MuJoCo's")
            if name in _TUNING and value is not None:
                diagnose("contacts-are-mujocos", f"{name} changes nothing: the contacts are those that MuJoCo finds")
        self.model = model
        self.rigid_contact_max = contact_room(model) if rigid_contact_max is None else rigid_contact_max
        self._own_solver: Any = None

    def contacts(self) -> RigidContacts:
        """Return new, empty `Contacts`."""
        return RigidContacts(self.rigid_contact_max, dtype=self.model.dtype)

    def collide(self, state: State, contacts: RigidContacts, *, dt: float | None = None) -> None:
        """Give `contacts` those at the state's `joint_q`. Until they are read, this costs only a copy of the poses.

        `dt` is Newton's, for speculative contacts, of which there are none.
        """
        latest = self.model.cache.get(solvers.SolverBase)
        solver = latest[0]() if latest else None
        if solver is None:
            if self._own_solver is None:
                self._own_solver = solvers.SolverMuJoCo(self.model, backend="native", **(latest[1] if latest else {}))
                self.model.cache[solvers.SolverBase] = latest
            solver = self._own_solver
            solver.notify_model_changed()
        solver.update_contacts(contacts, state)
