"""Small scenes for the tests of the solver and the runtime."""

import mujoco
import numpy as np

# Two limbs that can hit each other, the floor and a loose box: limits, friction loss, a tendon, several islands.
CRAWLER = """
<mujoco>
  <option timestep="0.004"/>
  <default><joint range="-70 70" damping="0.05" armature="0.003"/><geom type="capsule" size="0.035"/></default>
  <worldbody>
    <geom type="plane" size="3 3 1"/>
    <body name="trunk" pos="0 0 0.12" euler="8 -5 20">
      <freejoint/><geom type="sphere" size="0.07"/><site name="imu" pos="0.01 0 0.02"/>
      <body pos="0.06 0.05 0">
        <joint name="a" axis="0 0 1"/><joint name="b" axis="0 1 0" frictionloss="0.05"/>
        <geom fromto="0 0 0 0.18 0 0"/>
        <body pos="0.18 0 0"><joint name="c" axis="0 1 1"/><geom fromto="0 0 0 0.15 -0.02 0" condim="4"/></body>
      </body>
      <body pos="0.06 -0.05 0">
        <joint name="d" axis="0 0 1"/><geom fromto="0 0 0 0.18 0 0" condim="1"/>
        <body pos=".18 0 0"><joint name="e" axis="0 1 0"/><geom type="box" size=".07 .03 .03" pos=".07 0 0"/></body>
      </body>
    </body>
    <body pos="0.36 0.2 0.06" euler="5 10 30"><freejoint/><geom type="box" size="0.06 0.07 0.05"/></body>
    <body mocap="true" pos="-0.12 0 0.05"><geom fromto="0 -0.2 0 0 0.2 0"/></body>
  </worldbody>
  <tendon><fixed range="-0.8 0.8"><joint joint="b" coef="1"/><joint joint="e" coef="-1"/></fixed></tendon>
  <equality><joint joint1="c" joint2="a" polycoef="0 0.5 0 0 0"/></equality>
  <actuator>
    <motor joint="a" gear="2"/><position joint="b" kp="4"/><motor joint="d" gear="2"/>
    <general joint="e" dyntype="filter" dynprm="0.02"/>
  </actuator>
  <sensor><accelerometer site="imu"/><jointlimitfrc joint="a"/><clock/></sensor>
</mujoco>
"""


def crawler(**options):
    model = mujoco.MjModel.from_xml_string(CRAWLER)
    for name, value in options.items():
        setattr(model.opt, name, value)
    return model


def scattered(model, worlds, seed=0, steps=40):
    """Worlds that have each been thrown about for a while, so that they are in contact and warm-started."""
    rng, result = np.random.default_rng(seed), []
    for _ in range(worlds):
        data = mujoco.MjData(model)
        data.qvel, data.ctrl = rng.normal(size=model.nv), rng.uniform(-1, 1, model.nu)
        data.eq_active = rng.random(model.neq) < 0.7
        mujoco.mj_step(model, data, steps)
        result.append(data)
    return result
