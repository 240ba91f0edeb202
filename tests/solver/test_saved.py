"""What each released format saved still loads, and goes on as it would have in that release."""

import lzma
import pickle

import numpy as np
import pytest
from solver.saved_runs import FOLDER, RUNS, resumed, saved

from kinestage.model.state import FORMAT
from kinestage.solvers import SolverMuJoCo

formats = pytest.mark.parametrize("version", range(1, FORMAT + 1))


def stored(version, name):
    run, expected = pickle.loads(lzma.decompress((FOLDER / f"format{version}.pickle.xz").read_bytes()))[name]
    return pickle.loads(run), expected


@formats
@pytest.mark.parametrize("name", RUNS)
def test_a_saved_run_resumes(version, name):
    run, expected = stored(version, name)
    tolerance = 1e-10 if run[0].dtype == np.float64 else 1e-4
    for each in (pickle.loads(pickle.dumps(run)), run):
        for key, values in resumed(*each).items():
            np.testing.assert_allclose(values, expected[key], tolerance, tolerance, err_msg=key, strict=True)


@formats
def test_a_saved_state_serves_a_model_that_is_built_anew(version):
    (_, state, control), expected = stored(version, "robot")
    model = pickle.loads(saved(*RUNS["robot"])[0])[0]
    fresh = model.state()
    fresh.assign(state)
    for each in (state, fresh):
        np.testing.assert_allclose(resumed(model, each, control)["joint_q"], expected["joint_q"], atol=1e-10)


@formats
def test_a_saved_model_is_whole(version):
    assert stored(version, "tree")[0][0].tag.tolist() == [7] * 18
    model, state, _ = stored(version, "robot")[0]
    SolverMuJoCo(model).reset(state, keyframe="high")
    assert state.body_q[0, 2] == 1


def test_a_later_format_is_refused(monkeypatch):
    pickles = [pickle.dumps(each) for each in stored(FORMAT, "tree")[0]]
    monkeypatch.setattr("kinestage.model.state.FORMAT", FORMAT - 1)
    for each in pickles:
        with pytest.raises(ValueError, match="upgrade"):
            pickle.loads(each)
