"""The inputs: files of the corpus, and scenes that are generated here."""

import functools
import json
import os
import tempfile
from pathlib import Path

import numpy as np

import kinestage
from benchmarks.harness import Skip

CORPUS = Path(os.environ["KINESTAGE_CORPUS"]) if os.environ.get("KINESTAGE_CORPUS") else None
_folder = tempfile.TemporaryDirectory(prefix="kinestage-bench-")
SCRATCH = Path(_folder.name)

# Limbs and links per limb, of about as many DOFs as the robot that is stood in for.
_STAND_INS = {"humanoid": (3, 7), "unitree_g1": (4, 7), "unitree_go1": (4, 3)}


@functools.cache
def index():
    """Return the corpus's entries by name."""
    if CORPUS is None:
        raise Skip("it needs the corpus; set KINESTAGE_CORPUS")
    return {entry["name"]: entry for entry in json.loads((CORPUS / "index.json").read_text())}


def mjcf(name):
    """Return the file of a corpus robot, of "crawler", or of a chain such as "chain 20"."""
    if name.startswith("chain"):
        return chains(int(name.split()[1]))
    if name == "crawler" or (CORPUS is None and name in _STAND_INS):
        return crawler(*_STAND_INS.get(name, (6, 3)))
    entry = index()[name]
    return CORPUS / entry["mjcf"]


def usd(name):
    """Return the file of a corpus robot, or without the corpus the scene that ships in the package."""
    return CORPUS / index()[name]["usd"] if CORPUS else Path(kinestage.__file__).parent / "scenes" / "sweeper.usda"


def _written(name, text):
    (SCRATCH / name).write_text(text)
    return SCRATCH / name


def _limb(limb, links, placement):
    joints = [f"j{limb}_{link}" for link in range(links)]
    bodies = "".join(
        f"""<body {'pos="0.15 0 0"' if link else placement}><joint name="{joint}" axis="0 {1 - link % 2} {link % 2}"/>
        <geom type="capsule" fromto="0.03 0 0 0.12 0 0" size="0.025"/>"""
        for link, joint in enumerate(joints)
    )
    return bodies + "</body>" * links, "".join(f'<motor joint="{joint}"/>' for joint in joints)


def _scene(name, limbs, holder="{}"):
    bodies, motors = map("".join, zip(*limbs))
    return _written(
        f"{name}.xml",
        f"""<mujoco><option timestep="0.004"/>
        <default><joint range="-45 45" damping="0.3" armature="0.01"/><motor ctrlrange="-1 1" gear="2"/></default>
        <worldbody><geom type="plane" size="0 0 1"/>{holder.format(bodies)}</worldbody>
        <actuator>{motors}</actuator></mujoco>""",
    )


def crawler(limbs, links):
    """Return the MJCF file of a free ball with limbs, which lies on the floor."""
    parts = [_limb(limb, links, f'euler="0 0 {360 * limb / limbs}"') for limb in range(limbs)]
    return _scene(f"crawler{limbs}x{links}", parts, '<body pos="0 0 0.2"><freejoint/><geom size="0.1"/>{}</body>')


def chains(dofs):
    """Return the MJCF file of arms of up to ten links, side by side above the floor."""
    parts = [_limb(first, min(10, dofs - first), f'pos="0 {first / 5} 0.4"') for first in range(0, dofs, 10)]
    return _scene(f"chains{dofs}", parts)


def urdf_tree(links):
    """Return the URDF file of a binary tree of boxes."""
    box = '<geometry><box size="0.1 0.02 0.02"/></geometry>'
    inertial = '<inertial><mass value="1"/><inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/></inertial>'
    parts = [
        f'<link name="l{link}">{inertial}<collision>{box}</collision><visual>{box}</visual></link>'
        for link in range(links)
    ]
    parts += [
        f"""<joint name="j{link}" type="revolute"><parent link="l{(link - 1) // 2}"/><child link="l{link}"/>
        <origin xyz="0.15 0 0" rpy="0 0 {link % 2 - 0.5}"/>
        <limit lower="-1" upper="1" effort="9" velocity="9"/></joint>"""
        for link in range(1, links)
    ]
    return _written(f"tree{links}.urdf", f'<robot name="tree">{"".join(parts)}</robot>')


def usd_boxes(count):
    """Return the USD file of free boxes on a grid."""
    boxes = "".join(
        f"""
        def Cube "box{box}" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {{
            double size = 0.5
            double3 xformOp:translate = ({box % 100}, {box // 100}, 1)
            quatf xformOp:orient = (0.8, 0, 0.6, 0)
            uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:orient"]
        }}"""
        for box in range(count)
    )
    header = '#usda 1.0\n(\nmetersPerUnit = 1\nupAxis = "Z"\n)\n'
    return _written(f"boxes{count}.usda", f'{header}def Xform "World" {{\ndef PhysicsScene "scene" {{\n}}{boxes}\n}}\n')


@functools.cache
def robot(name):
    """Return a builder that holds one robot. Do not edit it."""
    builder = kinestage.ModelBuilder()
    builder.add_mjcf(mjcf(name))
    return builder


def replicated(name, worlds, dtype=np.float64):
    """Return a model with a robot in each world."""
    builder = kinestage.ModelBuilder()
    builder.replicate(robot(name), worlds)
    return builder.finalize(dtype=dtype)
