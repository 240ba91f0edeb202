"""Small MJCF scenes that between them use every element that affects motion or sensors."""

import struct

import numpy as np

POINTS = np.array([(0, 0, 0), (0.2, 0, 0), (0, 0.15, 0), (0, 0, 0.1), (0.2, 0.15, 0.12)]) + np.array(
    [0.03, -0.02, 0.01]
)
FACES = np.array([(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 4), (2, 3, 4), (3, 1, 4)])


def obj(points=POINTS):
    lines = [f"v {x} {y} {z}" for x, y, z in points] + [f"f {a} {b} {c}" for a, b, c in FACES + 1]
    return "\n".join(lines).encode()


def stl(points=POINTS):
    return bytes(80) + struct.pack("<I", 6) + b"".join(struct.pack("<12fH", 0, 0, 0, *points[f].flat, 0) for f in FACES)


def msh():
    return struct.pack("<4i", 5, 0, 0, 6) + POINTS.astype("<f4").tobytes() + FACES.astype("<i4").tobytes()


def mjcf(world, rest=""):
    return f"<mujoco>{rest}<worldbody>{world}</worldbody></mujoco>"


def write(folder, files):
    """Write files by relative path, and return the first one's path."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


FLOOR = '<geom name="floor" type="plane" size="2 2 .1"/>'
ARM = """
<site name="origin" pos=".1 .2 .9" euler="10 20 30"/>
<body name="upper" pos="0 0 .6" euler="10 25 5">
  <joint name="shoulder" type="ball" pos="0 .01 0" damping=".05"/>
  <geom name="upper" type="capsule" fromto="0 0 0 .25 0 0" size=".03"/><site name="mid" pos=".1 0 .06"/>
  <body name="lower" pos=".25 0 0" euler="0 20 10">
    <joint name="elbow" axis="0 1 .2" ref="10" range="-20 40" damping=".05" armature=".01"/>
    <joint name="reach" type="slide" axis="1 0 .1" range="-.02 .02" stiffness="50" damping="1"/>
    <geom name="lower" type="box" pos=".1 0 0" size=".1 .02 .03"/><site name="tip" pos=".2 0 .04" euler="5 0 40"/>
  </body>
</body>"""


def dropped(geom, x=0.0, z=0.06, body=""):
    return f'<body pos="{x} 0 {z}" euler="20 35 10" {body}><freejoint/><geom {geom}/></body>'


def meshes(*names):
    return FLOOR + "".join(dropped(f'type="mesh" mesh="{name}"', 0.5 * index) for index, name in enumerate(names))


_BUILTINS = {
    "sphere": "1",
    "hemisphere": "2",
    "cone": "6 .5",
    "supersphere": "6 .5 1",
    "supertorus": "6 .3 1 1",
    "wedge": "4 4 40 40 0",
}
_TERRAIN = np.random.default_rng(0).uniform(1, 3, (4, 5)).astype("<f4")

SCENES = {
    "includes": {
        "scene.xml": f'<mujoco><include file="parts/arm.xml"/><worldbody>{FLOOR}</worldbody></mujoco>',
        "parts/arm.xml": mjcf(ARM + '<include file="parts/stone.xml"/>', '<asset><mesh file="rock.obj"/></asset>'),
        "parts/stone.xml": "<mujoco>" + dropped('type="mesh" mesh="rock"') + "</mujoco>",
        "parts/rock.obj": obj(),
    },
    "attached models with their own mesh folders": {
        "scene.xml": mjcf(
            FLOOR
            + '<attach model="a" body="b" prefix="a/"/><frame pos="1 0 0"><attach model="b" prefix="b/"/></frame>',
            '<asset><model name="a" file="a/m.xml"/><model file="b/m.xml"/></asset>',
        ),
        "a/m.xml": mjcf(
            dropped('type="mesh" mesh="rock"', body='name="b"'),
            '<compiler meshdir="parts"/><asset><mesh file="rock.obj"/></asset>'
            '<keyframe><key name="up" qpos="0 0 .2 1 0 0 0"/></keyframe>',
        ),
        "b/m.xml": mjcf(
            dropped('type="mesh" mesh="rock"'), '<compiler angle="radian"/><asset><mesh file="rock.obj"/></asset>'
        ).replace("<mujoco>", '<mujoco model="b">'),
        "a/parts/rock.obj": obj(),
        "b/rock.obj": obj(POINTS * 1.5),
    },
    "mesh files": {
        "scene.xml": mjcf(
            meshes("a", "b", "c", "d", "e", "f"),
            """<compiler strippath="true" assetdir="m"/><asset>
            <mesh name="a" file="gone/rock.obj" refpos=".1 0 0" refquat="1 2 3 4" scale="1 -.8 1.2" inertia="exact"/>
            <mesh name="b" file="rock.STL" inertia="shell"/><mesh name="c" file="rock.msh" maxhullvert="4"/>
            <mesh name="d" file="rock.STL" inertia="convex"/>
            <mesh name="e" vertex="0 0 0 .125 0 0 0 .25 0 0 0 .5"/>
        <mesh name="f" vertex="1 0 0 1.125 0 0 1 .25 0 1 0 .5"/>
            </asset>""",
        ),
        "m/rock.obj": obj(),
        "m/rock.STL": stl(),
        "m/rock.msh": msh(),
    },
    "built-in meshes": mjcf(
        meshes(*_BUILTINS),
        "<asset>"
        + "".join(f'<mesh name="{n}" builtin="{n}" params="{p}" scale=".1 .08 .09"/>' for n, p in _BUILTINS.items())
        + "</asset>",
    ),
    "fitted geoms": {
        "scene.xml": mjcf(
            FLOOR + dropped('type="box" mesh="rock" fitscale="1.2"') + dropped('type="capsule" mesh="rock"', 1),
            '<compiler fitaabb="true" alignfree="true"/><asset><mesh file="rock.obj"/></asset>',
        ),
        "rock.obj": obj(),
    },
    "signed distance field": mjcf(
        '<geom type="sdf" mesh="rock"/>' + dropped('size=".05"', 0.03, 0.07),
        '<asset><mesh name="rock" vertex="0 0 0 .3 0 0 0 .2 0 0 0 .05"/></asset>',
    ),
    "height fields": {
        "scene.xml": mjcf(
            '<geom type="hfield" hfield="a" euler="3 2 30"/><geom type="hfield" hfield="b" pos="2 0 0"/>'
            '<geom type="hfield" hfield="c" pos="4 0 0"/>'
            + "".join(dropped('size=".1"', x + 0.1, 0.13) for x in (0, 2))
            + dropped('type="box" size=".1 .1 .1"', 4, 0.15),
            """<asset><hfield name="a" file="hills.bin" size=".5 .6 .1 .2"/>
            <hfield name="b" nrow="2" ncol="3" elevation="1 2 4 3 7 5" size=".5 .6 .1 .2"/>
            <hfield name="c" nrow="3" ncol="3" size=".5 .6 .1 .2"/></asset>""",
        ),
        "hills.bin": struct.pack("<2i", 4, 5) + _TERRAIN.tobytes(),
    },
    "frames, replicate and scale": mjcf(
        FLOOR
        + f"""<frame pos=".1 0 .1" euler="0 10 30"><replicate count="3" offset=".3 0 0" euler="0 0 20">
        <body name="b"><joint name="j" axis="0 1 0"/><geom pos=".1 0 0" size=".06"/></body></replicate></frame>
        <frame pos="0 2 0" scale="1.5">{dropped('type="mesh" mesh="m"')}{ARM}</frame>
        <frame pos="0 -2 0" scale="1 2 .5" scaling="geometry">{dropped('type="mesh" mesh="m"')}</frame>
        {dropped('type="mesh" mesh="m"', -1)}""",
        '<asset><mesh name="m" vertex="0 0 0 .1 0 0 0 .2 0 0 0 .15"/></asset><actuator><motor joint="j"/></actuator>',
    ),
    "compiler options": mjcf(
        FLOOR + ARM + '<body pos="1 0 .09"><freejoint/><geom size=".1"/><body pos=".2 0 0" simple="false">'
        '<geom size=".1" group="4"/><geom size=".01" contype="0" conaffinity="0"/></body></body>'
        '<body pos="2 0 1"><joint/><inertial pos=".1 .1 0" mass="1" diaginertia=".1 .1 .5"/></body>'
        '<body pos="3 0 1"><joint axis="1 1 0"/><inertial pos=".1 0 0" mass="1" diaginertia=".1 .2 .3"/></body>',
        '<compiler fusestatic="true" discardvisual="true" boundmass=".6" boundinertia=".001" balanceinertia="true" '
        'eulerseq="ZXz" inertiagrouprange="0 3"/><size memory="2M" nuserdata="3" nuser_geom="2" nkey="1"/>',
    ),
    "options and flags": mjcf(
        FLOOR + ARM + dropped('type="ellipsoid" size=".05 .1 .07" fluidshape="ellipsoid" fluidcoef=".4 .3 1 2 1"'),
        """<option timestep=".003" integrator="discrete" cone="elliptic" solver="CG" impratio="3" gravity="1 2 -8"
        wind="1 2 0" density="40" viscosity=".1" noslip_iterations="2" o_margin=".01" o_solref=".03 .8"
        o_friction=".4 .4" fricmix="min" solmix="series" actuatorgroupdisable="2">
        <flag override="enable" filterparent="disable" energy="enable" warmstart="disable" primalnoslip="enable"/>
        </option><actuator><motor joint="elbow" group="2"/><motor joint="reach"/></actuator>""",
    ),
    "joint stacks": mjcf(
        """<body pos="0 0 1" euler="10 20 30" gravcomp=".5">
        <joint name="a" axis="1 1 0" pos=".1 0 0" springdamper=".2 .5" actuatorgravcomp="true" actuatorfrcrange="-1 3"/>
        <joint type="slide" axis="0 1 1" ref=".2" springref=".1" stiffness="90 10 300" damping="1 2 3"/>
        <joint axis="0 0 1" frictionloss=".1" solreffriction=".01 1" range="-5 5" margin=".01" solreflimit="-900 -30"/>
        <geom size=".1" pos=".1 .2 0"/>
        <body pos=".3 0 0"><joint type="slide" stiffness="200"/><joint type="ball" range="0 10" stiffness="1"/>
        <geom type="cylinder" size=".05 .1" pos=".2 0 0" shellinertia="true" density="30"/></body></body>
        <body pos="2 0 1"><joint type="free" stiffness="50" damping="1" armature=".1"/><geom size=".1"/></body>""",
        '<actuator><motor joint="a" gear="5"/></actuator>',
    ),
    "contact parameters": mjcf(
        '<geom name="belt" type="box" size="3 1 .1" pos="0 0 -.1" surfacevel=".5 0 0 0 0 1" friction=".6"/>'
        + dropped('name="a" size=".07" adhesion="3" gap=".02" margin=".005" condim="6" priority="1"')
        + dropped('name="b" size=".07" contype="0" conaffinity="0"', 0.5)
        + dropped('size=".07"', 1, body='name="ghost"')
        + dropped('size=".07" contype="2" conaffinity="2"', 1.5),
        """<contact><pair geom1="b" geom2="belt" condim="4" friction=".2 .9 .1" adhesion="1" solreffriction=".03 1"/>
        <exclude body1="world" body2="ghost"/></contact><option cone="elliptic"/>""",
    ),
    "mocap with children": mjcf(
        FLOOR
        + """<body name="hand" mocap="true" pos="0 0 .4" euler="10 0 20"><geom size=".1"/>
        <body pos=".1 0 0"><geom size=".05"/><body><joint axis="0 1 0"/><geom size=".05" pos=".07 0 0"/></body></body>
        </body>"""
        + dropped('size=".05"', 0.5, 0.5, 'name="held"'),
        """<equality><weld body1="hand" body2="held"/></equality>
        <keyframe><key time="2" mpos=".02 0 .42" mquat="1 .1 0 .2"/></keyframe>""",
    ),
    "equalities": mjcf(
        ARM + "".join(dropped('size=".05"', x, 1, f'name="f{x}"') for x in range(1, 7)),
        """<tendon><fixed name="t"><joint joint="reach" coef="2"/></fixed>
        <spatial name="s"><site site="origin"/><site site="tip"/></spatial></tendon><equality>
        <connect body1="f1" anchor=".1 0 .1"/><connect body1="world" body2="f2" anchor="2 .1 1.1"/>
        <weld body1="f3" anchor="3 0 1.1" relpose=".1 0 0 1 .3 .2 0" torquescale=".3" solref=".1 1"/>
        <weld body1="world" body2="f4" anchor=".1 0 0"/><weld body1="f5" body2="f6" active="false"/>
        <weld body1="f5" body2="f6" relpose="1 0 0 0 0 0 0" anchor="0 .1 0"/>
        <connect site1="origin" site2="mid" solref=".3 1"/><weld site1="tip" site2="origin" solref=".5 1"/>
        <joint joint1="reach" joint2="elbow" polycoef="0 .02 .01"/><joint joint1="elbow" solref=".2 1"/>
        <tendon tendon1="t" tendon2="s" polycoef="0 .05" solref=".2 1"/></equality>""",
    ),
    "tendons": mjcf(
        """<site name="top" pos="-.3 0 1"/><site name="side" pos="0 0 1.3"/><site name="eye" pos="1.3 0 .9"/>
        <geom name="drum" type="cylinder" size=".1 .1" pos="0 0 1" zaxis="0 1 0"/>
        <body pos=".2 0 .5"><joint type="slide" name="lift"/><geom size=".05"/><site name="load"/></body>
        <body pos="1 0 1"><joint name="winch" axis="0 1 0" damping=".1"/><site name="anchor" pos="0 0 .05"/>
        <geom name="spool" type="cylinder" size=".05 .1" zaxis="0 1 0"/></body>
        <body pos="1.3 0 .4"><freejoint/><geom size=".05"/><site name="hook" pos="0 .01 .05"/></body>""",
        """<tendon><spatial name="over" range="0 1.05" stiffness="30 5" springlength=".9 1" damping="1 .5" margin=".01">
        <site site="top"/><geom geom="drum" sidesite="side" capstan=".3"/><site site="load"/></spatial>
        <spatial name="wound" stiffness="500"><site site="anchor"/><geom geom="spool" turns="2.3"/>
        <site site="eye" capstan=".2"/><site site="hook"/></spatial>
        <spatial frictionloss=".2" stiffness="10"><site site="top"/><site site="load"/><pulley divisor="2"/>
        <site site="eye"/><site site="hook"/></spatial>
        <fixed name="sum" armature=".1" range="-.01 inf" actuatorfrcrange="-.5 1"><joint joint="lift" coef=".5"/>
        </fixed>
        </tendon><actuator><motor tendon="sum" gear="4"/><motor joint="winch"/><motor tendon="over"/></actuator>""",
    ),
    "plastic springs": mjcf(
        ARM.replace('damping=".05"', 'damping=".05" stiffness="2" springyield="5"'),
        """<tendon><fixed stiffness="100" springyield=".1"><joint joint="reach" coef="1"/></fixed></tendon>
        <keyframe><key name="bent" plastic=".8 0 .6 0 .2 .01"/><key name="straight"/></keyframe>""",
    ),
    "servos": mjcf(
        ARM,
        """<option integrator="implicitfast"/><actuator>
        <position joint="elbow" kp="3" dampratio=".7" inheritrange="1" timeconst=".02"/>
        <velocity joint="reach" kv="2" forcerange="-1 inf"/><intvelocity joint="elbow" kp="2" actrange="-.1 .1"/>
        <damper joint="elbow" kv=".2" ctrlrange="0 1"/>
        <cylinder joint="reach" diameter=".5" timeconst=".1" bias="1 2 0"/>
        <motor jointinparent="shoulder" gear=".1 .2 .3" armature=".01" damping=".1"/>
        <position site="tip" refsite="origin" gear="1 0 0 0 0 .2" kp="3"/><adhesion body="lower" ctrlrange="0 1"/>
        <general cranksite="tip" slidersite="mid" cranklength=".5" dyntype="filterexact" dynprm=".05" actearly="true"/>
        <muscle joint="elbow" force="2"/><muscle joint="reach" lengthrange="-.03 .03" tausmooth=".2"/>
        </actuator><keyframe><key ctrl=".1 .2 .3 .4 .5 .6 .7 .8 .9 1 .3" act=".1 .05 .3 .4 .5 .6"/></keyframe>""",
    ),
    "actuators with several inputs": mjcf(
        ARM,
        """<option integrator="implicitfast"/><actuator>
        <dcmotor joint="elbow" motorconst=".1" resistance="2" input="none" cogging=".01 6 0"/>
        <orientation joint="shoulder" input="quat" kp="1" dampratio="1" forcerange="0 2"/>
        <orientation site="tip" refsite="origin" kp=".5" kv=".05" ctrlrange="-.5 .5"/>
        <pid joint="elbow" kp="2" kv=".1" ki="1" imax=".1" slewmax="5" input="pos vel ff" posrange="-.2 .3"
        velrange="-2 1" ffrange="-.1 .4"/><pid joint="reach" kp="9" dampratio=".5" velrange="-.1 .2"/>
        <pid joint="reach" kv="1" input="vel ff" velrange="-.3 .2" ffrange="-.2 .1"/>
        <pid joint="reach" kv="1" input="vel" ctrlrange="-.3 .2"/>
        <dcmotor joint="elbow" motorconst=".1" resistance="2" input="pos vel ff voltage" controller="1 .5 .1"
        ctrlrange="-1 .5" inductance=".01" thermal="2 10 0 .004 25 25" lugre="10 .1 .01 .02 .1" saturation="1"/>
        <dcmotor joint="reach" motorconst=".1" resistance="2" input="none"/>
        </actuator><keyframe><key name="rest"/></keyframe>""",
    ),
    "history and delay": mjcf(
        ARM,
        """<actuator><motor joint="elbow" delay=".007" nsample="6" interp="cubic"/>
        <orientation joint="shoulder" input="quat" kp="1" delay=".01" nsample="7"/></actuator>
        <sensor><jointpos joint="elbow" delay=".005" nsample="4" interp="linear"/>
        <gyro site="tip" interval=".01 -.004" nsample="2"/></sensor><keyframe><key time="3"/></keyframe>""",
    ),
    "sleep": mjcf(
        FLOOR
        + '<body pos="0 0 .0995"><freejoint/><geom type="box" size=".1 .1 .1"/></body>'
        + dropped('size=".1"', 1, 0.5, 'sleep="init"')
        + dropped('size=".1"', 2, 0.1, 'sleep="never"'),
        '<option sleep_tolerance=".05"><flag sleep="enable"/></option>',
    ),
    "sensors": mjcf(
        FLOOR
        + ARM
        + """<camera name="eye" pos="0 -1 1" mode="targetbody" target="lower" resolution="3 2" fovy="60"/>
        <geom name="glass" size=".1" pos="1 0 .3" material="clear" rgba="1 0 0 1" contype="0" conaffinity="0"/>
        <geom size=".1" pos="1 0 .5" material="red" rgba="1 0 0 0" contype="0" conaffinity="0"/>
        <site name="down" pos="1 0 1" zaxis="0 0 -1"/><site name="up" pos="1 0 .01"/>
        <site name="zone" type="mesh" mesh="cone" pos=".2 0 .5"/>
        <body name="pad" pos="0 .5 .045"><freejoint/><geom name="pad" type="box" size=".05 .05 .05"/>
        <geom type="mesh" mesh="cone" pos="0 0 .1" contype="0" conaffinity="0" density="0"/>
        <geom name="skin" size=".001" pos="0 0 -.04" contype="0" conaffinity="0"/>
        <site name="sole" type="box" size=".06 .06 .06"/>
        <camera name="lens" pos="0 0 2" resolution="4 3" sensorsize=".02 .015" focalpixel="3 3.5" principalpixel="1 0"/>
        <camera name="flat" pos="0 0 1" mode="trackcom" projection="orthographic" fovy=".5" resolution="2 2"/>
        </body>""",
        """<option magnetic="1 2 3"/><asset><mesh name="cone" builtin="cone" params="5 .3" scale=".2 .2 .1"/>
        <mesh name="taxels" builtin="plate" params="3 3" scale=".04 .04 .01"/>
        <material name="clear" rgba="1 1 1 0"/><material name="red"/></asset>
        <tendon><fixed name="t" range="-.1 .1"><joint joint="elbow" coef="1"/></fixed></tendon>
        <actuator><motor name="m" tendon="t"/></actuator><sensor>
        <touch site="sole"/><accelerometer site="tip" cutoff="5" noise=".1"/><velocimeter site="tip"/><gyro site="tip"/>
        <force site="tip"/><torque site="tip"/><magnetometer site="tip"/>
        <camprojection site="tip" camera="lens"/><camprojection site="tip" camera="eye"/>
        <rangefinder site="down" data="dist normal"/><rangefinder site="up"/>
        <rangefinder camera="eye" data="dist point"/>
        <rangefinder camera="lens" data="depth"/><rangefinder camera="flat" data="dist origin"/>
        <jointpos joint="reach"/><jointvel joint="elbow"/><tendonpos tendon="t"/><tendonvel tendon="t"/>
        <actuatorpos actuator="m"/><actuatorvel actuator="m"/><actuatorfrc actuator="m"/>
        <jointactuatorfrc joint="elbow"/><tendonactuatorfrc tendon="t"/><ballquat joint="shoulder"/>
        <ballangvel joint="shoulder"/><jointlimitpos joint="reach"/><jointlimitvel joint="reach"/>
        <jointlimitfrc joint="reach"/><tendonlimitpos tendon="t"/><tendonlimitvel tendon="t"/>
        <tendonlimitfrc tendon="t"/>
        <framepos objtype="camera" objname="eye" reftype="xbody" refname="lower"/>
        <framequat objtype="body" objname="lower" reftype="body" refname="world"/>
        <framexaxis objtype="geom" objname="lower"/>
        <frameyaxis objtype="site" objname="zone"/><framezaxis objtype="camera" objname="eye"/>
        <framelinvel objtype="site" objname="tip" reftype="geom" refname="upper"/>
        <frameangvel objtype="xbody" objname="lower"/>
        <framelinacc objtype="site" objname="tip"/><frameangacc objtype="body" objname="upper"/>
        <subtreecom body="world"/><subtreelinvel body="upper"/><subtreeangmom body="upper"/>
        <insidesite site="zone" objtype="site" objname="tip"/>
        <insidesite site="sole" objtype="geom" objname="pad" enclosed="true"/>
        <distance geom1="lower" geom2="floor" cutoff="2"/><normal site1="zone" body2="pad" cutoff="2"/>
        <contact body1="pad" num="3" data="found force dist pos normal" reduce="mindist"/><contact/>
        <contact subtree2="world" site="sole" reduce="netforce" data="force torque"/>
        <e_potential/><e_kinetic/><clock/><tactile geom="skin" mesh="taxels"/>
        <user dim="2" needstage="vel" objtype="material" objname="red"/><user dim="3" datatype="axis"/></sensor>""",
    ),
    "distance to a visual mesh": mjcf(
        '<geom name="post" size=".1" pos="1 0 0"/><body name="b"><freejoint/><geom size=".01"/>'
        '<geom type="mesh" mesh="m" contype="0" conaffinity="0"/></body>',
        '<asset><mesh name="m" vertex="0 0 0 .5 0 0 0 .2 0 0 0 .15"/></asset>'
        '<sensor><fromto body1="b" geom2="post" cutoff="3"/></sensor>',
    ),
    "nothing moves": mjcf(FLOOR + '<body pos="0 0 1"><geom size=".1"/></body>'),
}


def scene(name, folder):
    files = SCENES[name]
    return write(folder, {"scene.xml": files} if isinstance(files, str) else files)
