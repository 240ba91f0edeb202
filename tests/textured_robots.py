"""One robot in each format. Its visual mesh is a slab, whose front shows an image of four colours."""

import numpy as np
import trimesh
from PIL import Image

QUARTERS = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 0)]], np.uint8)
"""The image, top row first."""

SLAB = trimesh.creation.box(bounds=[(0.1, -0.02, -0.1), (0.5, 0.02, 0.1)])
UV = 0.5 + (SLAB.vertices[:, ::2] - (0.3, 0)) * (2, 4)

NAME = "**b** [l](x) <img src=x onerror=alert(1)> {1+1}"

MJCF = f"""
<mujoco>
  <option timestep="0.0002"/>
  <asset>
    <texture name="skin" type="2d" file="looks/skin.png"/>
    <texture type="skybox" file="not-there.png"/>
    <material name="skin" texture="skin"/>
    <mesh file="meshes/slab.obj"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <site name="hook" pos="-0.3 0 0.5"/>
    <body name="arm" pos="0 0 0.6">
      <joint name="shoulder" axis="0 1 0" range="-170 170" damping="1"/>
      <geom name="slab" type="mesh" mesh="slab" material="skin" contype="0" conaffinity="0" mass="0"/>
      <geom type="capsule" fromto="0.1 0 0 0.5 0 0" size="0.02" mass="1" group="3"/>
    </body>
    <body name="ball" pos="-0.3 0 0.1">
      <freejoint name="ball"/>
      <geom size="0.1" mass="2" rgba="1 0 1 1"/>
      <site name="core"/><site name="top" pos="0 0 0.1"/>
    </body>
  </worldbody>
  <tendon><spatial width="0.01" rgba="0 1 1 1"><site site="hook"/><site site="top"/></spatial></tendon>
  <actuator><position name="{NAME.replace("<", "&lt;")}" joint="shoulder" kp="300" kv="20"/></actuator>
  <sensor><framepos name="{NAME.replace("<", "&lt;")}" objtype="site" objname="core"/></sensor>
  <keyframe>
    <key name="far" qpos="0 1.5 0 2 1 0 0 0"/>
    <key name="home" qpos="0.1 -0.3 0 0.1 1 0 0 0" ctrl="0.1"/>
  </keyframe>
</mujoco>
"""

URDF = """
<robot name="arm">
  <material name="skin"><texture filename="package://arm/looks/skin.png"/></material>
  <link name="base"><visual><geometry><mesh filename="missing.dae"/></geometry></visual></link>
  <link name="arm">
    <inertial><origin xyz="0.3 0 0"/><mass value="1"/><inertia ixx=".01" iyy=".01" izz=".01"/></inertial>
    <visual><geometry><mesh filename="missing.stl"/></geometry></visual>
    <visual name="slab">
      <origin xyz="0.6 0 0" rpy="0 0 3.14159265358979"/>
      <geometry><mesh filename="meshes/{mesh}" scale="-1 1 1"/></geometry>{material}
    </visual>
  </link>
  <joint name="shoulder" type="revolute">
    <parent link="base"/><child link="arm"/><origin xyz="-0.6 0 0.6"/><axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="30" velocity="3"/>
  </joint>
</robot>
"""


def numbers(values):
    return " ".join(map(str, values.ravel()))


def source(name, values, parts):
    names = "".join(f'<param name="{each}" type="float"/>' for each in parts)
    return (
        f'<source id="{name}"><float_array id="{name}s" count="{values.size}">{numbers(values)}</float_array>'
        f'<technique_common><accessor source="#{name}s" count="8" stride="{len(parts)}">{names}</accessor>'
        "</technique_common></source>"
    )


COLLADA = f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
  <asset><unit name="millimeter" meter="0.001"/><up_axis>Z_UP</up_axis></asset>
  <library_images><image id="image"><init_from>../looks/skin.png</init_from></image></library_images>
  <library_effects><effect id="effect"><profile_COMMON>
    <newparam sid="surface"><surface type="2D"><init_from>image</init_from></surface></newparam>
    <newparam sid="sampler"><sampler2D><source>surface</source></sampler2D></newparam>
    <technique sid="t"><lambert><diffuse><texture texture="sampler" texcoord="UV"/></diffuse></lambert></technique>
  </profile_COMMON></effect></library_effects>
  <library_materials><material id="skin"><instance_effect url="#effect"/></material></library_materials>
  <library_geometries><geometry id="slab"><mesh>
    {source("point", SLAB.vertices * 1000 - (300, 0, 0), "XYZ")}{source("uv", UV, "ST")}
    <vertices id="vertex"><input semantic="POSITION" source="#point"/></vertices>
    <triangles material="skin" count="12">
      <input semantic="VERTEX" source="#vertex" offset="0"/><input semantic="TEXCOORD" source="#uv" offset="0"/>
      <p>{numbers(SLAB.faces)}</p>
    </triangles>
  </mesh></geometry></library_geometries>
  <library_visual_scenes><visual_scene id="scene"><node id="node"><translate>300 0 0</translate>
    <instance_geometry url="#slab"><bind_material><technique_common>
      <instance_material symbol="skin" target="#skin"/>
    </technique_common></bind_material></instance_geometry>
  </node></visual_scene></library_visual_scenes>
  <scene><instance_visual_scene url="#scene"/></scene>
</COLLADA>
"""

USD = f"""#usda 1.0
(
    metersPerUnit = 0.01
    upAxis = "Z"
)
def Xform "arm" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsMassAPI"]) {{
    float physics:mass = 1
    double3 xformOp:translate = (0, 0, 60)
    uniform token[] xformOpOrder = ["xformOp:translate"]
    def Mesh "slab" (prepend apiSchemas = ["MaterialBindingAPI"]) {{
        double3 xformOp:scale = (100, 100, 100)
        uniform token[] xformOpOrder = ["xformOp:scale"]
        point3f[] points = {list(map(tuple, SLAB.vertices.tolist()))}
        int[] faceVertexCounts = {[3] * 12}
        int[] faceVertexIndices = {SLAB.faces.ravel().tolist()}
        texCoord2f[] primvars:map = {list(map(tuple, (UV * 2).tolist()))} (interpolation = "faceVarying")
        int[] primvars:map:indices = {SLAB.faces.ravel().tolist()}
        rel material:binding = </Skin>
    }}
}}
def Material "Skin" {{
    token outputs:surface.connect = </Skin/Surface.outputs:surface>
    def Shader "Surface" {{
        uniform token info:id = "UsdPreviewSurface"
        color3f inputs:diffuseColor.connect = </Skin/Image.outputs:rgb>
        token outputs:surface
    }}
    def Shader "Image" {{
        uniform token info:id = "UsdUVTexture"
        asset inputs:file = @./looks/skin.png@
        float2 inputs:st.connect = </Skin/Halve.outputs:result>
        float3 outputs:rgb
    }}
    def Shader "Halve" {{
        uniform token info:id = "UsdTransform2d"
        float2 inputs:in.connect = </Skin/Map.outputs:result>
        float2 inputs:scale = (0.5, 0.5)
        float2 outputs:result
    }}
    def Shader "Map" {{
        uniform token info:id = "UsdPrimvarReader_float2"
        string inputs:varname = "map"
        float2 outputs:result
    }}
}}
"""


def write_robots(folder):
    """Write robot.xml, robot.usda, robot.urdf, and obj.urdf, glb.urdf and dae.urdf, whose meshes have the material."""
    for name in ("looks", "meshes"):
        (folder / name).mkdir()
    image = Image.fromarray(QUARTERS.repeat(16, 0).repeat(16, 1))
    image.save(folder / "looks/skin.png")
    lines = [f"v {x} {y} {z}" for x, y, z in SLAB.vertices] + [f"vt {u} {v}" for u, v in UV]
    lines += ["f " + " ".join(f"{corner}/{corner}" for corner in face) for face in SLAB.faces + 1]
    (folder / "meshes/slab.obj").write_text("\n".join([*lines, ""]))
    (folder / "meshes/own.obj").write_text("\n".join(["mtllib own.mtl", "usemtl skin", *lines, ""]))
    (folder / "meshes/own.mtl").write_text("newmtl skin\nKd 1 1 1\nmap_Kd ../looks/skin.png\n")
    visual = trimesh.visual.TextureVisuals(UV, trimesh.visual.material.PBRMaterial(baseColorTexture=image))
    trimesh.Trimesh(SLAB.vertices, SLAB.faces, visual=visual, process=False).export(folder / "meshes/own.glb")
    (folder / "robot.xml").write_text(MJCF)
    (folder / "robot.usda").write_text(USD)
    (folder / "robot.urdf").write_text(URDF.format(mesh="slab.obj", material='<material name="skin"/>'))
    (folder / "meshes/own.dae").write_text(COLLADA)
    for suffix in ("obj", "glb", "dae"):
        (folder / f"{suffix}.urdf").write_text(URDF.format(mesh=f"own.{suffix}", material=""))
