"""The poses and twists of bodies, and a kernel that computes nothing else."""

from collections.abc import Sequence

from kinestage.fused.kernels.ports import Lanes, Shape, each_group
from kinestage.fused.physics.algebra import Vec, linear_at
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.smooth.kinematics import com_vel, joint_motions, kinematics
from kinestage.jit import Buffer, Int, stage, when

# All that the kernel of this file reads from the model.
FIELDS = (
    "body_parentid", "body_rootid", "body_mocapid", "body_jntadr", "body_jntnum", "body_pos", "body_quat", "body_ipos",
    "jnt_type", "jnt_bodyid", "jnt_qposadr", "jnt_dofadr", "jnt_pos", "jnt_axis", "qpos0", "body_sameframe",
)  # fmt: skip


def rows_of(array: Buffer, width: int) -> list[Vec]:
    """Read an array as vectors of `width` entries."""
    return [Vec(array.read(width, start)) for start in range(0, array.storage.size, width)]


def store_bodies(
    group: Lanes,
    bodies: Sequence[int],
    qpos: Buffer,
    qvel: Buffer,
    mocap: Sequence[Buffer],
    role: Int = 0,
    skip: Int = 0,
) -> None:
    """Write whichever of `body_pose` and `body_twist` are wanted. `role` and `skip` are as for `Lanes.store`."""
    m, poses, twists = group.model, group.array("body_pose"), group.array("body_twist")
    with when(group.wants("body_pose", role) | group.wants("body_twist", role)):
        with stage("body_pose"):
            d = Data(Vec(qpos.read()), Vec(), rows_of(mocap[0], 3), rows_of(mocap[1], 4))
            kinematics(m, d)
            poses.write(x for body in bodies for x in (*d.xpos[body], *d.xquat[body][1:], d.xquat[body][0]))
        group.store("body_pose", poses, role, skip)
        with when(group.wants("body_twist", role)):
            with stage("body_twist"):
                origins = [d.xpos[root] for root in m.body_rootid]
                d.qvel, d.cdof = Vec(qvel.read()), joint_motions(m, d, origins)
                com_vel(m, d)
                for i, body in enumerate(bodies):
                    twists.write((*linear_at(d.cvel[body], d.xipos[body] - origins[body]), *d.cvel[body][:3]), 6 * i)
            group.store("body_twist", twists, role, skip)


def trace_poses(shape: Shape, job: Int, thread: Int) -> None:
    """The kernel of `Kinematics`."""
    for group in each_group(shape, job, thread):
        mocap = group.load("mocap_pos"), group.load("mocap_quat")
        store_bodies(group, shape.bodies, group.load("qpos"), group.load("qvel"), mocap)
