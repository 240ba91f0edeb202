"""What depends on the inertia that a drive moves: acceleration gains, and whether the timestep can follow the drive."""

import numpy as np

from kinestage.bridge.importer.axes import acceleration_drives
from kinestage.bridge.importer.joints import Joints
from kinestage.bridge.importer.mobility import inverse_mass_matrices
from kinestage.bridge.importer.reader import Reader
from kinestage.mjmodel.options import CHOICES
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import MAXVAL, DofType
from kinestage.model.model import Model
from kinestage.spatial import Arr

_INTEGRATOR = "mujoco:integrator"


def settle_drives(reader: Reader, scene: CoreBuilder, joints: Joints, soften: bool) -> None:
    """Give acceleration drives their gains, and deal with drives that are too stiff for the timestep.

    PhysX solves a drive as a constraint, so its assets carry gains of any size. To MuJoCo a drive is a force.
    """
    dofs, tables = joints.dofs, scene.tables
    accelerated = acceleration_drives(reader, dofs)
    text = "an acceleration drive cannot close a loop; make it a force drive"
    reader.unsupported(dofs.prim[accelerated & ~dofs.in_tree], text)
    text = "the drive's gains were multiplied by the inertia that the joint feels in the initial pose"
    reader.note("acceleration-drive-converted", dofs.prim[accelerated], text)

    ke, kd = tables.read("joint_target_ke"), tables.read("joint_target_kd")
    step = scene.settings.get("mujoco:timestep", tables.schema)
    driven = dofs.in_tree & (ke + kd > 0)
    if not driven.any():
        return
    # A joint feels about its own link's inertia or more, which clears most drives at no cost.
    links = joints.child[dofs.joint]
    moments = np.linalg.eigvalsh(tables.read("body_inertia", links))[:, 0]
    least = np.where(dofs.kind == DofType.LINEAR, tables.read("body_mass", links), moments)
    doubtful = driven & (accelerated | _overshoots(ke, kd, least + tables.read("joint_armature"), step))
    if not doubtful.any():
        return
    inertia = _felt_inertia(scene.finalize(), joints, doubtful)
    ke, kd = (np.minimum(np.where(accelerated, gain * inertia, gain), MAXVAL) for gain in (ke, kd))
    limited = np.abs(tables.read("mujoco:jnt_actfrcrange")).max(axis=1) < MAXVAL
    chatters = doubtful & limited & _overshoots(ke, kd, inertia, step)
    if soften:
        text = f"its gains were lowered to the most that steps of {step:g} s can follow"
        reader.note("drive-softened", dofs.prim[chatters], text)
        # Critically damped, and slow enough to stay stable when neighbouring joints shake each other.
        ke = np.where(chatters, np.minimum(ke, inertia / (4 * step) ** 2), ke)
        kd = np.where(chatters, inertia / (2 * step), kd)
    else:
        text = (
            f"at steps of {step:g} s the drive is too stiff for the inertia that it moves, and can chatter at its "
            "force limit. Add armature, shorten the step, or pass soften_drives=True to add_usd."
        )
        reader.note("drive-too-stiff", dofs.prim[chatters], text)
    # Damping is implicit below the force limit, but MuJoCo takes an explicit acceleration above 1e10 as divergence.
    diverges = doubtful & ((step**2 * ke > 4 * inertia + 2 * step * kd) | (np.maximum(ke, kd) >= MAXVAL * inertia))
    if (diverges & ~limited).any() and _INTEGRATOR not in scene.settings.values:
        scene.settings.values[_INTEGRATOR] = CHOICES["integrator"].index("discrete")
        text = "implicitfast would diverge with this drive, so the scene's integrator is discrete"
        reader.note("discrete-integrator-chosen", dofs.prim[diverges & ~limited], text)
    tables.open("joint_target_ke")[:], tables.open("joint_target_kd")[:] = ke.tolist(), kd.tolist()


def _overshoots(ke: Arr, kd: Arr, inertia: Arr, step: float) -> Arr:
    """Whether a drive is unstable when its force is held for a whole step, as it is at the force limit."""
    return np.asarray(step**2 * ke + 2 * step * kd > 4 * inertia)


def _felt_inertia(model: Model, joints: Joints, wanted: Arr) -> Arr:
    """Return the inertia that the DOFs in the mask `wanted` feel in the initial pose, with the other joints loose."""
    balls, inertia = joints.dofs.balls, np.ones(len(wanted))
    for members, inverse in inverse_mass_matrices(model, joints, model.tables.read("joint_q"), wanted):
        inertia[members] = 1 / np.maximum(np.diag(inverse), 1e-30)
    inertia[balls] = 1 / (1 / inertia[balls]).mean(axis=1, keepdims=True)
    return inertia
