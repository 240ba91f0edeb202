import json

import numpy as np
from formats.mjcf_oracle import assert_exports, assert_moves_like, assert_moves_when_turned, build, load

import kinestage as ks


def each(cases, check):
    """Run a check on every case, and report all that fail."""
    failures = {}
    for name, case in cases.items():
        try:
            check(case)
        except (AssertionError, ks.KinestageError) as error:
            failures[name] = str(error)
    assert cases
    assert not failures, "\n".join(f"{name}: {error}" for name, error in failures.items())


def entries(corpus, kind):
    index = json.loads((corpus / "index.json").read_text())
    return {entry["name"]: corpus / entry[kind] for entry in index if kind == "mjcf" or entry.get("usd_is_faithful")}


def test_mjcf_models_move_as_in_mujoco(corpus):
    def check(path):
        model, mj = build(path), load(path)
        solver = ks.solvers.SolverMuJoCo(model, backend="native", threads=1)
        assert_moves_like(model, mj, steps=200, solver=solver)
        for key in range(mj.nkey):
            assert_moves_like(model, mj, steps=20, key=(key, mj.key(key).name or key), solver=solver)

    assert len(entries(corpus, "mjcf")) == 43
    each(entries(corpus, "mjcf"), check)


def test_mjcf_models_under_a_pose_and_another_up_axis(corpus):
    each(entries(corpus, "mjcf"), assert_moves_when_turned)


def test_mjcf_models_export(corpus, tmp_path):
    each(entries(corpus, "mjcf"), lambda path: assert_exports(build(path), tmp_path / "out.xml"))


def test_usd_scenes_export(corpus, tmp_path):
    def check(path):
        builder = ks.ModelBuilder()
        builder.add_usd(path)
        assert_exports(builder.finalize(), tmp_path / "out.xml", steps=20)

    each(dict(list(entries(corpus, "usd").items())[::2]), check)


def test_urdf_robots_hold_their_targets_and_export(corpus, tmp_path):
    def check(path):
        builder = ks.ModelBuilder()
        builder.default_joint_cfg = builder.JointDofConfig(target_ke=500.0, target_kd=20.0, armature=0.01)
        model = build(path, builder, enable_self_collisions=False)
        assert model.body_count == path.read_text().count("<link ")
        solver, state, control = ks.solvers.SolverMuJoCo(model, backend="native"), model.state(), model.control()
        solver.step(state, state, control, None, None, substeps=500)
        assert np.abs(state.joint_q - control.joint_target_q).max() < 0.15
        assert_exports(model, tmp_path / "out.xml", solver=solver)

    paths = {path.name: path for path in (corpus / "urdf").rglob("*.urdf")}
    assert len(paths) == 3
    each(paths, check)
