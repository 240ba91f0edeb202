"""The fused kernel under MuJoCo's other solvers and options, on one thread."""

import copy

import mujoco

from benchmarks.harness import add
from benchmarks.pairing import Ours, Peer, contacts_note, race_steps, reference

_PGS = {"solver": int(mujoco.mjtSolver.mjSOL_PGS), "iterations": 50}
_ELLIPTIC = {"cone": int(mujoco.mjtCone.mjCONE_ELLIPTIC)}

# name: (the robot, its options, the target)
CASES = {
    "noslip": ("unitree_g1", {"noslip_iterations": 3}, 2.5),
    "noslip, elliptic": ("unitree_go1", {"noslip_iterations": 3, **_ELLIPTIC}, 2.5),
    "PGS": ("humanoid", _PGS, 2.5),
    "PGS, RK4": ("humanoid", {**_PGS, "integrator": int(mujoco.mjtIntegrator.mjINT_RK4)}, 2.5),
    "PGS, elliptic": ("unitree_go1", _PGS | _ELLIPTIC, 2.5),
    "CG": ("humanoid", {"solver": int(mujoco.mjtSolver.mjSOL_CG)}, None),
    "the discrete integrator": ("unitree_g1", {"integrator": int(mujoco.mjtIntegrator.mjINT_DISCRETE)}, None),
    "speculative contacts": ("humanoid", {"enableflags": int(mujoco.mjtEnableBit.mjENBL_SPECULATIVE)}, None),
}


def against_batch(name, options):
    model = copy.copy(reference(name))

    def edit(own):
        for option, value in options.items():
            setattr(own.mujoco, option, value)
            setattr(model.opt, option, value)

    ours = Ours(name, 256, "fused", threads=1, edit=edit)
    peer = Peer(ours, model)
    return race_steps(ours.steps, peer.steps, peer.catch_up)._replace(note=contacts_note(peer.batch, model))


for label, (name, options, ratio) in CASES.items():
    add(f"fused {name} with {label}, one thread", against_batch, name, options, peer="Batch", ratio=ratio)
