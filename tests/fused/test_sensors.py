import mujoco
import numpy as np
import pytest
from fused.oracle import close, smooth_stages, take_solution
from fused.random_models import FEATURES, SHAPES, random_model

from kinestage.fused.physics.sensors.readings import sensors


def check_sensors(mj_model, seed):
    mj_data, m, d = smooth_stages(mj_model, seed)
    take_solution(mj_model, mj_data, d)
    sensors(m, d)
    assert len(d.sensordata) == mj_model.nsensordata
    for kind, start, count in zip(mj_model.sensor_type, mj_model.sensor_adr, mj_model.sensor_dim):
        values = slice(start, start + count)
        close(d.sensordata[values], mj_data.sensordata[values], mujoco.mjtSensor(kind).name, 1e-9)
    return mj_data


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(40))
def test_sensors_are_mujocos(seed):
    check_sensors(random_model(seed, set(FEATURES) - {"history"}), seed)


@pytest.mark.parametrize("shape", SHAPES)
def test_touch_zones(shape):
    mj_model = mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <default><site type="{shape}" size=".08 .12 .16" euler="20 30 40"/></default>
      <worldbody>
        <geom type="plane" size="1 1 1"/> <site name="floor" pos=".1 0 .1"/>
        <body><freejoint/><geom type="box" size=".1 .1 .1"/><site name="box" pos="0 .08 -.1"/></body>
      </worldbody>
      <sensor><touch site="floor"/><touch site="box"/></sensor>
    </mujoco>""")
    felt = np.array([check_sensors(mj_model, seed).sensordata for seed in range(40)]) > 0
    assert felt.any(axis=0).all() and not felt.all(axis=0).any()


def test_disabled_sensors_read_zero():
    mj_model = random_model(0, ["sensors"])
    mj_model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
    assert not check_sensors(mj_model, 0).sensordata.any()
