"""The damping of bodies, as dampers on tendons.

Joint damping cannot say it exactly for a link, and a joint's effort limit would cut the force of an actuator. A tendon
to a site far along a world axis measures a point's speed along that axis. Three to the centre of mass give the force
-c m v. The torque -c I w is that of a mass at one metre along each principal axis, damped relative to the centre.
"""

import numpy as np

from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.inertia import principal_inertia
from kinestage.mjmodel.compile.sites import add_sites
from kinestage.mjmodel.enums import mjtTendon
from kinestage.model.enums import DofType
from kinestage.spatial import Arr, normalize, quat_rotate, quat_to_matrix

FAR = 1e7
"""The distance [m] of the tendons' ends from the origin. A body at 1 km sees their directions off by 1e-4."""


WEAK = 0.1 + 1e-6
"""The angular damping [1/s] up to which a link is damped at its joint. Many robots have a trace of it on every link,
and tendons for all would double the cost of a step."""


def lower_damping(cohort: Cohort, carrier: Arr) -> None:
    """Add three tendons for each body with linear damping, and nine for each with angular damping."""
    linear, angular = cohort["body_linear_damping"], cohort["body_angular_damping"]
    if angular.any():
        angular = np.where(_damp_at_joints(cohort, carrier, angular), 0.0, angular)
    damped = np.flatnonzero(linear.any(0) | angular.any(0))
    if not len(damped):
        return
    ahead, behind = add_sites(cohort, np.full(6, -1), FAR * np.vstack([np.eye(3), -np.eye(3)])[None]).reshape(2, 3)
    centre = np.full(cohort.counts["body"], -1)
    centre[damped] = add_sites(cohort, damped, cohort["body_com"][:, damped])

    bodies = np.flatnonzero(linear.any(0))
    _add_dampers(cohort, (ahead, centre[bodies, None]), (linear * cohort["body_mass"])[:, bodies])

    bodies = np.flatnonzero(angular.any(0))
    if not len(bodies):
        return
    axes, moments = (each[:, bodies] for each in principal_inertia(cohort))
    masses = (moments.sum(-1, keepdims=True) / 2 - moments).clip(0) * angular[:, bodies, None]
    points = cohort["body_com"][:, bodies, None] + quat_to_matrix(axes).mT
    tips = add_sites(cohort, bodies.repeat(3), points.reshape(len(points), -1, 3))
    path = ahead, tips[:, None], centre[bodies].repeat(3)[:, None], behind
    _add_dampers(cohort, path, masses.reshape(len(masses), -1))


def _damp_at_joints(cohort: Cohort, carrier: Arr, rates: Arr) -> Arr:
    """Damp the links that have weak `rates` relative to their parents, and return the mask of those bodies."""
    kinds, joints = cohort["joint_dof_type"][0], cohort["joint_dof_joint"][0]
    weak = (rates <= WEAK).all(0) & ~np.isin(carrier, joints[kinds < DofType.LINEAR])
    dofs = np.flatnonzero(np.isin(joints, carrier[weak & rates.any(0)]) & (kinds == DofType.ANGULAR))
    if len(dofs):
        bodies, frames = cohort["joint_child"][0, joints[dofs]], normalize(cohort["joint_X_c"][:, joints[dofs], 3:])
        axes = normalize(quat_rotate(frames, cohort["joint_axis"][:, dofs]))
        moments = np.einsum("...i,...ij,...j", axes, cohort["body_inertia"][:, bodies], axes)
        cohort.put("joint_damping", dofs, cohort["joint_damping"][:, dofs] + rates[:, bodies] * moments)
    return np.asarray(weak)


def _add_dampers(cohort: Cohort, path: tuple[Arr, ...], damping: Arr) -> None:
    """Add a tendon for each of the (worlds, n) dampers [N·s/m] and each world axis. `path` has (n, 3) sites each."""
    sites = np.stack(np.broadcast_arrays(*path), axis=-1).ravel()
    wraps = cohort.append("mujoco:tendon_wrap", len(sites), {"mujoco:tendon_wrap_shape": sites[None]})
    values = {
        "type": mjtTendon.mjTENDON_SPATIAL,
        "wrap_adr": wraps[None, :: len(path)],
        "wrap_num": len(path),
        "damping": damping.repeat(3, axis=1),
        "springlength": (0.0, 0.0),
        "rgba": (0.0,) * 4,
    }
    cohort.append("mujoco:tendon", 3 * damping.shape[1], {f"mujoco:tendon_{name}": v for name, v in values.items()})
