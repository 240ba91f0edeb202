"""The scene that the tests on Warp share, as each new kind of scene compiles kernels."""

SCENE = """
<mujoco>
  <option timestep="0.004" {options}/>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" euler="3 -4 0"/>
    <site name="hook" pos="0.2 0.1 1.3"/>
    <body name="base" pos="0 0 1" euler="10 20 30">
      <geom name="post" size="0.05" contype="0" conaffinity="0"/>
      <body name="arm">
        <joint name="shoulder" axis="0 1 0.2" range="-20 20" damping="0.05"/>
        <geom name="arm" type="capsule" fromto="0 0 0 0.3 0 0" size="0.03" contype="0" conaffinity="0"/>
        <body name="hand" pos="0.3 0 0">
          <joint name="elbow" axis="0.3 1 0" damping="0.05"/>
          <geom type="capsule" fromto="0 0 0 0.2 0.05 0" size="0.03" contype="0" conaffinity="0"/>
          <site name="tip" pos="0.2 0.05 0"/>
        </body>
      </body>
    </body>
    <body name="slider" pos="1 0 1">
      <joint name="slide" type="slide" axis="1 0 1"/>
      <geom size="0.05" contype="0" conaffinity="0"/>
    </body>
    <body name="hand_held" mocap="true" pos="-1 0 1"/>
    <body name="bob" pos="-1 0.1 0.8">
      <freejoint/>
      <geom type="capsule" size="0.04 0.06" contype="0" conaffinity="0"/>
    </body>
    <body name="ball" pos="0 0 0.098"><freejoint/><geom name="ball" size="0.1"/></body>
    <body name="log" pos="0.02 0.16 0.075" euler="0 86 0"><freejoint/><geom type="capsule" size="0.07 0.15"/></body>
  </worldbody>
  <tendon>
    <spatial name="cord" range="0 0.8"><site site="hook"/><site site="tip"/></spatial>
    <fixed name="both"><joint joint="shoulder" coef="0.4"/><joint joint="elbow" coef="-0.7"/></fixed>
  </tendon>
  <equality>
    <joint joint1="slide" joint2="elbow" polycoef="0 0.1 0.02 0 0"/>
    <connect body1="bob" body2="hand_held" anchor="0 0 0.2"/>
  </equality>
  <actuator>
    <motor joint="shoulder" gear="2"/>
    <general joint="elbow" dyntype="filter" dynprm="0.03" gainprm="3" biastype="affine" biasprm="0 -3 -0.1"/>
    <motor tendon="both" gear="1.5"/>
  </actuator>
  <sensor><jointpos joint="elbow"/><tendonpos tendon="cord"/></sensor>
</mujoco>
"""
