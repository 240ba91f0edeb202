"""What each released format saved still loads and runs. Run this file to save one for a new format."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
from scenes import copies, cube_mesh, random_tree, run

import kinestage as ks
from kinestage.model.state import FORMAT
from kinestage.solvers import mujoco

FOLDER = Path(__file__).parent / "saved"


def half_way():
    builder = random_tree(0)
    builder.add_custom_attribute(ks.CustomAttribute("tag", int, ks.Model.AttributeFrequency.BODY, default=7))
    builder.add_shape_mesh(builder.add_body(), mesh=cube_mesh(0.2))
    mujoco.add_actuator_general(
        builder, mujoco.ActuatorTarget.joint_dof(builder.joint_dof_type.index(3)), dyntype="filter"
    )
    model = copies(builder, 2, spacing=(1, 0, 0)).finalize()
    model.body_mass[0] *= 2
    control = model.control()
    control.mujoco.ctrl.assign([1.0, -1.0])
    return model, run(model, 20, control), control


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_saved_run_resumes(version):
    saved = pickle.loads(lzma.decompress((FOLDER / f"format{version}.pickle.xz").read_bytes()))
    loaded, fresh = (run(model, 20, control, state) for model, state, control in (saved, half_way()))
    np.testing.assert_allclose(loaded.body_q, fresh.body_q, atol=1e-10)
    np.testing.assert_allclose(loaded.mujoco.act, fresh.mujoco.act)
    assert saved[0].tag.tolist() == [7] * 18


def test_a_later_format_is_refused(monkeypatch):
    saved = [pickle.dumps(each) for each in half_way()]
    monkeypatch.setattr("kinestage.model.state.FORMAT", FORMAT - 1)
    for each in saved:
        with pytest.raises(ValueError, match="upgrade"):
            pickle.loads(each)


if __name__ == "__main__":
    with open(FOLDER / f"format{FORMAT}.pickle.xz", "xb") as file:
        file.write(lzma.compress(pickle.dumps(half_way())))
