"""Body poses and velocities at a state. After `mj_step`, MuJoCo's own are those of the state before it."""

import copy
from typing import Any

import mujoco
import numpy as np

from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.solvers.backends.base import Buffers
from kinestage.spatial import XYZW, Arr, add, cross, join, split, sub

_KINEMATIC_FIELDS = ("qpos0", "body_pos", "body_quat", "body_ipos", "jnt_pos", "jnt_axis")


class LoopPoses:
    """MuJoCo's kinematics, one world after another: quickest for a few, and cheap beside a large model's step."""

    def __init__(self, compiled: CompiledCohort, bodies: Arr) -> None:
        self.compiled, self.bodies = compiled, bodies
        self.model = model = copy.copy(compiled.base)
        model.opt.enableflags = 0  # with sleep enabled, MuJoCo would skip static bodies
        model.body_sameframe[:] = 0
        self.data = data = mujoco.MjData(model)
        self.qpos, self.frames = data.qpos, (data.xpos.reshape(-1), data.xquat.reshape(-1))
        quats = 3 * model.nbody + 4 * bodies[:, None] + XYZW
        self.order = np.hstack([3 * bodies[:, None] + np.arange(3), quats]).ravel()
        self.update()

    def update(self) -> None:
        varying = self.compiled.varying
        self.varying = [(getattr(self.model, name), varying[name]) for name in _KINEMATIC_FIELDS if name in varying]

    def __call__(self, source: Buffers, target: Buffers) -> None:
        model, data, qpos = self.model, self.data, source["qpos"]
        poses, twists = target.get("body_pose"), target.get("body_twist")
        for world in range(len(qpos)):
            for field, values in self.varying:
                field[...] = values[world]
            self.qpos[:] = qpos[world]
            if "mocap_pos" in source:
                data.mocap_pos.flat, data.mocap_quat.flat = source["mocap_pos"][world], source["mocap_quat"][world]
            mujoco.mj_kinematics(model, data)
            if poses is not None:
                poses[world] = np.concatenate(self.frames)[self.order]
            if twists is not None:
                twists[world] = self._twists(source["qvel"][world]).ravel()

    def _twists(self, qvel: Arr) -> Arr:
        model, data = self.model, self.data
        data.qvel = qvel
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        motion, arm = data.cvel.T, sub(data.xipos.T, split(data.subtree_com[model.body_rootid]))
        return np.asarray(join((*add(motion[3:], cross(motion[:3], arm)), *motion[:3]))[self.bodies])


class CompiledPoses:
    """The fused backend's kinematics, for many worlds. It compiles on first use."""

    def __init__(self, compiled: CompiledCohort, bodies: Arr, dtype: np.dtype[Any]) -> None:
        self.compiled, self.bodies, self.dtype = compiled, bodies, dtype
        self.kernel: Any = None
        self.stale = False

    def update(self) -> None:
        self.stale = True

    def __call__(self, source: Buffers, target: Buffers) -> None:
        compiled = self.compiled
        if self.kernel is None:
            from kinestage.fused import Kinematics

            bodies = self.bodies.tolist()
            self.kernel = Kinematics(
                compiled.base, compiled.count, varying=compiled.varying, bodies=bodies, dtype=self.dtype
            )
        elif self.stale:
            self.kernel.update(compiled.base, compiled.varying)
        self.stale = False
        self.kernel(source, target)


Poses = LoopPoses | CompiledPoses
