"""Jacobians, mass matrices and site poses on one thread, beside `Batch`."""

import numpy as np

from benchmarks.harness import add, race
from benchmarks.pairing import Ours, Peer, reference


def paired(name, worlds, **options):
    ours = Ours(name, worlds, threads=1, **options)
    return ours, Peer(ours).batch


def jacobian(name, worlds, chosen=None, dtype=np.float64):
    """Of the body with the most DOFs above it. `Batch` is given its point, and does not have to find it."""
    (ours, batch), model = paired(name, worlds, dtype=dtype), reference(name)
    depths = np.zeros(model.nbody, int)
    for body in range(1, model.nbody):
        depths[body] = depths[model.body_parentid[body]] + model.body_dofnum[body]
    body, ids = int(depths.argmax()), None if chosen is None else np.arange(chosen) * (ours.worlds // chosen)
    label, points = ours.model.body_label[body - 1], np.zeros((chosen or ours.worlds, 3))
    return race(lambda: ours.solver.jacobian(ours.state, label, worlds=ids), lambda: batch.jac(body, points, ids))


def output(name, worlds, ours_is, peers_is):
    """`Batch` has no call for these alone, so it runs `forward`; its mass matrix stays sparse."""
    ours, batch = paired(name, worlds)
    batch.bind(peers_is)
    return race(lambda: ours.solver.outputs(ours.state, None, ours_is), batch.forward)


for robot in ("franka_panda", "unitree_go1", "unitree_g1"):
    for count in (1, 64, 4096):
        add(f"jacobian {robot}, {count} worlds", jacobian, robot, count, peer="Batch.jac", ratio=4)
add("jacobian unitree_g1, 4096 worlds, float32", jacobian, "unitree_g1", 4096, None, np.float32, peer="Batch.jac")
add("jacobian unitree_g1, 16 of 4096 worlds", jacobian, "unitree_g1", 4096, 16, peer="Batch.jac")
for count in (1, 4096):
    add(
        f"mass_matrix unitree_g1, {count} worlds", output, "unitree_g1", count, "mass_matrix", "M", peer="Batch.forward"
    )
add("site_q unitree_g1, 4096 worlds", output, "unitree_g1", 4096, "site_q", "site_xpos", peer="Batch.forward")
