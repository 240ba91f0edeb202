import runpy

import pytest


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("finger", "tendon moments"),
        ("stage_loop", "the bob is at"),
        ("cartpole", "tilt"),
        ("identify", "masses of [2."),
        ("ilqr", "from the goal"),
    ],
)
def test_each_example_passes_its_own_check(name, printed, capsys):
    runpy.run_module(f"kinestage.examples.{name}", run_name="__main__")
    assert printed in capsys.readouterr().out
