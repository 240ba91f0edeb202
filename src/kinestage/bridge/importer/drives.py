"""Drives whose gains are per unit of inertia."""

import numpy as np

from kinestage.bridge.importer.axes import acceleration_drives, bounded_gains
from kinestage.bridge.importer.joints import Joints
from kinestage.bridge.importer.mobility import inverse_mass_matrices
from kinestage.bridge.importer.reader import Reader
from kinestage.model.builder import CoreBuilder
from kinestage.model.model import Model
from kinestage.spatial import Arr


def convert_acceleration_drives(reader: Reader, scene: CoreBuilder, joints: Joints) -> None:
    """Multiply the gains of acceleration drives by the inertia that they move."""
    dofs, tables = joints.dofs, scene.tables
    accelerated = acceleration_drives(reader, dofs)
    text = "an acceleration drive cannot close a loop; make it a force drive"
    reader.unsupported(dofs.prim[accelerated & ~dofs.in_tree], text)
    text = "the drive's gains were multiplied by the inertia that the joint feels in the initial pose"
    reader.note("acceleration-drive-converted", dofs.prim[accelerated], text)
    if (accelerated & dofs.in_tree).any():
        inertia = _felt_inertia(scene.finalize(), joints, accelerated & dofs.in_tree)
        keys = ("joint_target_ke", "joint_target_kd")
        for key, gain in zip(
            keys, bounded_gains(*(tables.read(key) * np.where(accelerated, inertia, 1.0) for key in keys))
        ):
            tables.open(key)[:] = gain.tolist()


def _felt_inertia(model: Model, joints: Joints, wanted: Arr) -> Arr:
    """Return the inertia that the DOFs in the mask `wanted` feel in the initial pose, with the other joints loose."""
    balls, inertia = joints.dofs.balls, np.ones(len(wanted))
    for members, inverse in inverse_mass_matrices(model, joints, model.tables.read("joint_q"), wanted):
        inertia[members] = 1 / np.maximum(np.diag(inverse), 1e-30)
    inertia[balls] = 1 / (1 / inertia[balls]).mean(axis=1, keepdims=True)
    return inertia
