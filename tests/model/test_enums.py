"""The numbers that are written down so that `import kinestage` need not load MuJoCo."""

import mujoco
import pytest

from kinestage.mjmodel import enums
from kinestage.mjmodel.authoring import forces
from kinestage.mjmodel.options import CHOICES

MIRRORS = [name for name in vars(enums) if name.startswith("mjt")]
ORDERS = {
    f"mjt{name}": CHOICES[name.lower()] for name in ["Integrator", "Solver", "Cone", "Jacobian", "FricMix", "SolMix"]
}
ORDERS |= {"mjtDyn": forces.DYNAMICS, "mjtGain": forces.GAINS, "mjtBias": forces.BIASES}


@pytest.mark.parametrize("name", MIRRORS)
def test_members_equal_mujocos(name):
    for member in getattr(enums, name):
        assert member == getattr(getattr(mujoco, name), member.name).value


@pytest.mark.parametrize("name", ORDERS)
def test_choices_are_in_mujocos_order(name):
    members = getattr(mujoco, name).__members__.items()
    assert {each.value: key.partition("_")[2].lower() for key, each in members} == dict(enumerate(ORDERS[name]))
