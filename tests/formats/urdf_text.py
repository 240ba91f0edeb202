"""Short URDF robots for tests."""


def urdf(*parts):
    return f'<robot name="r">{"".join(parts)}</robot>'


def link(name, inside="", mass=1, inertia=(0.1, 0.1, 0.1), origin=""):
    moments = 'ixx="{}" iyy="{}" izz="{}" ixy="0" ixz="0" iyz="0"'.format(*inertia)
    return (
        f'<link name="{name}"><inertial>{origin}<mass value="{mass}"/><inertia {moments}/></inertial>{inside}</link>\n'
    )


def joint(name, kind, parent, child, inside=""):
    return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{inside}</joint>\n'


def mesh_part(tag, filename, more=""):
    return f'<{tag}><geometry><mesh filename="{filename}" {more}/></geometry></{tag}>'


ROBOT = urdf(
    '<material name="orange"><color rgba="1 .5 0 1"/><texture filename="gone.png"/></material>',
    link(
        "base",
        """<visual name="shell"><geometry><box size=".2 .2 .2"/></geometry><material name="orange"/></visual>
        <collision name="hull"><geometry><sphere radius=".1"/></geometry></collision>""",
        3,
        (0.03, 0.04, 0.05),
        '<origin xyz="0 0 .01"/>',
    ),
    link("arm", "", 1, (0.01, 0.02, 0.025), '<origin xyz=".2 0 0" rpy="0 .4 0"/>'),
    '<link name="tool"><collision name="barrel"><geometry><cylinder radius=".05" length=".2"/></geometry></collision>',
    "</link>",
    link("finger", "", 0.1, (0.001, 0.001, 0.001)),
    joint(
        "shoulder",
        "revolute",
        "base",
        "arm",
        """<origin xyz="0 .1 .5" rpy=".3 -.2 .5"/><axis xyz="0 1 1"/><dynamics damping=".2" friction=".05"/>
        <limit lower="-.1" upper=".2" effort="7" velocity="2"/>""",
    ),
    joint("flange", "fixed", "arm", "tool", '<origin xyz=".4 0 0" rpy="0 1 0"/>'),
    joint(
        "grip",
        "prismatic",
        "tool",
        "finger",
        '<limit lower="-.3" upper=".3" effort="0" velocity="0"/>'
        '<mimic joint="shoulder" multiplier="-.5" offset=".01"/>',
    ),
)
