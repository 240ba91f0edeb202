"""Seeded random MuJoCo models and states, in awkward frames, with the features that a test asks for."""

import copy
import xml.etree.ElementTree as ET

import mujoco
import numpy as np

FEATURES = (
    "springs", "limits", "tendons", "actuators", "fluid", "equalities", "contacts", "sensors", "flags", "history",
)  # fmt: skip
INTEGRATORS = ("Euler", "RK4", "implicit", "implicitfast")
SHAPES = {"sphere": 1, "capsule": 2, "cylinder": 2, "ellipsoid": 3, "box": 3}
ACTUATORS = ("motor", "position", "intvelocity", "general", "muscle", "dcmotor", "pid", "orientation", "adhesion")
CONTACT_FIELDS = ("found", "force", "torque", "dist", "pos", "normal", "tangent", "linvel", "angvel")
RANDOMISED = [
    "opt.gravity",
    "opt.wind",
    "opt.magnetic",
    "opt.density",
    "opt.viscosity",
    "opt.impratio",
    "opt.tolerance",
    "opt.ls_tolerance",
    "qpos_spring",
    "body_pos",
    "body_quat",
    "body_ipos",
    "body_iquat",
    "body_mass",
    "body_inertia",
    "body_gravcomp",
    "jnt_pos",
    "jnt_axis",
    "jnt_stiffness",
    "jnt_stiffnesspoly",
    "jnt_range",
    "jnt_actfrcrange",
    "jnt_margin",
    "jnt_solref",
    "jnt_solimp",
    "dof_armature",
    "dof_damping",
    "dof_dampingpoly",
    "dof_frictionloss",
    "dof_solref",
    "dof_solimp",
    "geom_size",
    "geom_pos",
    "geom_quat",
    "geom_friction",
    "geom_margin",
    "geom_gap",
    "geom_solref",
    "geom_solimp",
    "geom_fluid",
    "site_size",
    "site_pos",
    "site_quat",
    "pair_friction",
    "pair_margin",
    "pair_gap",
    "pair_solref",
    "pair_solreffriction",
    "pair_solimp",
    "eq_data",
    "eq_solref",
    "eq_solimp",
    "wrap_prm",
    "tendon_range",
    "tendon_actfrcrange",
    "tendon_margin",
    "tendon_stiffness",
    "tendon_stiffnesspoly",
    "tendon_damping",
    "tendon_dampingpoly",
    "tendon_armature",
    "tendon_frictionloss",
    "tendon_lengthspring",
    "tendon_solref_lim",
    "tendon_solimp_lim",
    "tendon_solref_fri",
    "tendon_solimp_fri",
    "actuator_gear",
    "actuator_cranklength",
    "actuator_dynprm",
    "actuator_gainprm",
    "actuator_biasprm",
    "actuator_ctrlrange",
    "actuator_actrange",
    "actuator_forcerange",
    "actuator_lengthrange",
    "actuator_damping",
    "actuator_dampingpoly",
    "actuator_armature",
    "sensor_cutoff",
    "actuator_delay",
    "sensor_delay",
    "sensor_interval",
]


def random_model(seed, features=FEATURES, *, bodies=6, integrator=None):
    """Beyond `FEATURES` there are "coatings", for adhesion and moving surfaces, and "analytic".

    That keeps to spheres and capsules, whose contacts do not amplify rounding.
    """
    return mujoco.MjModel.from_xml_string(random_xml(seed, features, bodies=bodies, integrator=integrator))


def random_xml(seed, features=FEATURES, *, bodies=6, integrator=None):
    return _Scene(seed, features, bodies, integrator).xml()


def random_state(model, seed, *, spread=1.0, speed=2.0):
    """An MjData away from rest, with controls, activations and applied forces."""
    rng = np.random.default_rng(seed)
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, rng.normal(size=model.nv) * _dof_scale(model), spread)
    data.qvel = speed * rng.normal(size=model.nv) * _dof_scale(model)
    data.ctrl = 2 * rng.normal(size=model.nu)
    data.act = 0.7 * rng.normal(size=model.na)
    data.qfrc_applied = 0.1 * rng.normal(size=model.nv)
    data.xfrc_applied[1:] = 0.1 * rng.normal(size=(model.nbody - 1, 6))
    data.mocap_pos += 0.05 * spread * rng.normal(size=(model.nmocap, 3))
    data.time = rng.uniform()
    _fill_history(model, data, rng)
    return data


def _fill_history(model, data, rng):
    """Move the samples up to the present, give them values, and turn each ring to a cursor of its own."""
    starts = (*model.actuator_historyadr, *model.sensor_historyadr)
    counts = (*model.actuator_history[:, 0], *model.sensor_history[:, 0])
    for start, count, width in zip(starts, counts, (*model.actuator_ctrlnum, *model.sensor_dim)):
        if count:
            ring, turn = data.history[start:], rng.integers(count)
            ring[:2] = ring[0] + data.time, (count - 1 + turn) % count
            ring[2 : 2 + count] = np.roll(ring[2 : 2 + count] + data.time, turn)
            ring[2 + count :][: count * width] = rng.normal(size=count * width)


def perturbed(model, seed, fields=RANDOMISED):
    """A copy of a model with the given fields changed at random, and the constants that follow from them updated."""
    rng, model = np.random.default_rng(seed), copy.copy(model)
    for field in fields:
        owner, name = (model.opt, field[4:]) if field.startswith("opt.") else (model, field)
        value = np.array(getattr(owner, name))
        # One factor per element keeps ranges in order and inertias valid.
        changed = value * rng.uniform(0.8, 1.2, value.shape[:1] + (1,) * (value.ndim - 1))
        if field.endswith(("quat", "axis")):
            changed = value + 0.1 * rng.normal(size=value.shape)
            changed /= np.linalg.norm(changed, axis=1, keepdims=True)
        elif field in ("body_gravcomp", "dof_frictionloss", "dof_damping", "jnt_stiffness", "tendon_frictionloss"):
            changed += 0.1 * rng.integers(2, size=value.shape)  # features that the first world lacks
        if field.startswith("body_"):
            fixed = (np.arange(model.nbody) == 0) | (model.body_simple > 0) & field.startswith("body_i")
            changed[fixed] = value[fixed]
        elif field.startswith("jnt_") and field.endswith(("pos", "axis")):
            fixed = (model.jnt_type == mujoco.mjtJoint.mjJNT_FREE) | (model.body_simple[model.jnt_bodyid] > 0)
            changed[fixed] = value[fixed]
        elif field in ("geom_size", "wrap_prm"):
            fixed = (
                model.geom_dataid >= 0 if field == "geom_size" else model.wrap_type > int(mujoco.mjtWrap.mjWRAP_PULLEY)
            )
            changed[fixed] = value[fixed]
        setattr(owner, name, changed)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def _dof_scale(model):
    kind = model.jnt_type[model.dof_jntid]
    index = np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
    slides = (kind == mujoco.mjtJoint.mjJNT_SLIDE) | ((kind == mujoco.mjtJoint.mjJNT_FREE) & (index < 3))
    return np.where(slides, 0.15, 1.0)


def _add(parent, tag, **attributes):
    def text(value):
        return " ".join(str(item).lower() if isinstance(item, bool) else str(item) for item in np.ravel(value).tolist())

    return ET.SubElement(parent, tag, {key: text(value) for key, value in attributes.items() if value is not None})


class _Scene:
    def __init__(self, seed, features, bodies, integrator):
        self.rng = np.random.default_rng(seed)
        self.features = features
        self.root = ET.Element("mujoco")
        self.bodies, self.sites, self.geoms, self.tendons, self.actuators = [], [], [], [], []
        self.joints = {"free": [], "ball": [], "scalar": []}
        self.limited = []
        self.wraps = []
        self.hilly = False
        self.armed_tendons = []
        self.iterations = self.maybe(self.pick([1, 2, 5]), 0.25, "flags")
        self.add_options(integrator)
        self.add_tree(bodies)
        for feature in ("tendons", "actuators", "equalities", "contacts", "coatings", "sensors", "history"):
            if feature in features:
                getattr(self, f"add_{feature}")()

    def xml(self):
        ET.indent(self.root)
        return ET.tostring(self.root, encoding="unicode")

    def pick(self, items, count=None):
        order = self.rng.permutation(len(items))
        return items[order[0]] if count is None else [items[index] for index in order[:count]]

    def chance(self, probability=0.5):
        return bool(self.rng.uniform() < probability)

    def maybe(self, value, probability=0.5, feature=None):
        return value if self.chance(probability) and (feature is None or feature in self.features) else None

    def uniform(self, low, high, size=None):
        return self.rng.uniform(low, high, size).round(4) if size else round(self.rng.uniform(low, high), 4)

    def interval(self, low, high):
        return [-self.uniform(low, high), self.uniform(low, high)]

    def polynomial(self, scale):
        return self.uniform(0.2 * scale, scale, 3) * self.pick([[1, 0, 0], [1, 0.1, 0.01]])

    def pose(self, reach):
        return {"pos": self.uniform(-reach, reach, 3), "quat": self.uniform(-1, 1, 4)}

    def softness(self, suffix=""):
        solref = self.pick([[self.uniform(0.02, 0.06), self.uniform(0.6, 1.4)], [-self.uniform(300, 900), -40]])
        solimp = [self.uniform(0.6, 0.9), 0.95, self.uniform(0.001, 0.05), self.uniform(0.2, 0.8), self.pick([1, 2, 3])]
        return {f"solref{suffix}": self.maybe(solref), f"solimp{suffix}": self.maybe(solimp)}

    def add_options(self, integrator):
        _add(self.root, "compiler", angle="radian")
        option = _add(
            self.root,
            "option",
            integrator=integrator or self.pick(INTEGRATORS),
            gravity=self.maybe([0.7, -0.4, -8.0]),
            magnetic=self.uniform(-1, 1, 3),
            cone=self.pick(["pyramidal", "elliptic"]),
            impratio=self.maybe(self.uniform(1, 10)),
            density=self.maybe(self.uniform(5, 100), 0.8, "fluid"),
            viscosity=self.maybe(self.uniform(0.01, 0.3), 0.8, "fluid"),
            wind=self.maybe(self.uniform(-1, 1, 3), 0.5, "fluid"),
            actuatorgroupdisable=self.maybe(3, 0.5, "flags"),
            iterations=self.iterations,
            ls_iterations=self.maybe(self.pick([4, 8]), 0.25, "flags"),
            jacobian=self.maybe("sparse", 0.2, "flags"),
            fricmix=self.maybe(self.pick(["geometric", "min"]), 0.3, "flags"),
            solmix=self.maybe("series", 0.3, "flags"),
        )
        flags = "spring damper gravity clampctrl actuation eulerdamp refsafe warmstart filterparent limit"
        flags += " frictionloss equality contact island"
        disabled = {flag: self.maybe("disable", 0.06, "flags") for flag in flags.split()}
        if "contacts" not in self.features:
            disabled["contact"] = "disable"
        _add(option, "flag", **disabled)

    def add_tree(self, count):
        world = _add(self.root, "worldbody")
        if "contacts" in self.features:
            self.add_ground(world)
        self.sites.append(_add(world, "site", name="anchor", **self.pose(0.4)).get("name"))
        bases = [world]
        if self.chance(0.3):
            base = _add(world, "body", name="mocap", mocap=True, pos=[0.2, 0.3, 0.2], quat=self.uniform(-1, 1, 4))
            self.add_parts(base, "mocap")
            bases.append(base)
        elements = []
        for index in range(count):
            name = f"body{index}"
            is_root = index == 0 or self.chance(0.25)
            parent = self.pick(bases) if is_root else self.pick(elements[-3:])
            pose = self.pose(0.25)
            if parent is world:
                pose["pos"] += [0.3 * index, 0, 0.2]
            body = _add(parent, "body", name=name, gravcomp=self.maybe(self.uniform(0.2, 1.2), 0.3, "springs"), **pose)
            stacks = [
                ["hinge"],
                ["hinge"],
                ["slide"],
                ["ball"],
                ["hinge", "hinge"],
                ["slide", "hinge"],
                ["slide", "ball"],
            ]
            stacks += [["free"]] * 6 if parent is world else [[]]
            for place, kind in enumerate(["hinge", "slide"] if index == 1 else self.pick(stacks)):
                self.add_joint(body, f"joint{index}_{place}", kind)
            self.add_parts(body, name)
            self.bodies.append(name)
            elements.append(body)
        if self.chance(0.4):
            self.add_simple_body(world)

    def add_simple_body(self, world):
        """A body whose inertia MuJoCo stores as a diagonal."""
        body = _add(world, "body", name="simple", pos=[0, 0.5, -0.1], quat=self.uniform(-1, 1, 4))
        kind = self.pick(["free", "ball"])
        _add(body, "joint", name="simple", type=kind, damping=self.maybe(0.01, 0.5, "springs"))
        # A body whose centre cannot move makes contacts infinitely stiff, and MuJoCo's answer then is rounding noise.
        _add(body, "geom", type="box", size=self.uniform(0.08, 0.15, 3), contype=0, conaffinity=int(kind == "free"))
        self.joints[kind].append("simple")

    def add_ground(self, world):
        assets = _add(self.root, "asset")
        _add(assets, "mesh", name="rock", vertex=self.uniform(-0.12, 0.12, 30))
        _add(
            assets, "hfield", name="hills", nrow=4, ncol=5, size=[0.6, 0.5, 0.15, 0.1], elevation=self.uniform(0, 1, 20)
        )
        _add(world, "geom", name="floor", type="plane", size=[5, 5, 0.1], euler=[0.05, -0.08, 0.3], pos=[0, 0, -0.2])
        self.hilly = self.chance(0.3) and "analytic" not in self.features
        if self.hilly:
            _add(world, "geom", type="hfield", hfield="hills", pos=[0.3, 0, -0.2], euler=[0, 0.1, 1])

    def add_joint(self, body, name, kind):
        scalar = kind in ("hinge", "slide")
        reach = 0.1 if kind == "slide" else 0.6
        limit = self.interval(0.3 * reach, reach) if scalar else [0, self.uniform(0.3, 0.9)]
        limit = self.maybe(limit, 0.6, "limits") if kind != "free" else None
        _add(
            body,
            "joint",
            name=name,
            type=kind,
            pos=self.maybe(self.uniform(-0.05, 0.05, 3)) if kind != "free" else None,
            axis=self.maybe(self.uniform(-1, 1, 3), 0.8) if scalar else None,
            ref=self.maybe(self.uniform(-0.02, 0.02)) if scalar else None,
            armature=self.maybe(self.uniform(0.01, 0.1), 0.5 if kind == "free" else 1),
            stiffness=self.maybe(self.polynomial(5), 0.5, "springs"),
            springref=self.maybe(self.uniform(-reach, reach)) if scalar else None,
            damping=self.maybe(self.polynomial(0.3), 0.6, "springs"),
            frictionloss=self.maybe(self.uniform(0.02, 0.3), 0.3, "limits"),
            range=limit,
            margin=self.maybe(0.1 * reach, 0.3),
            actuatorfrcrange=self.maybe(self.interval(0.5, 4), 0.3) if scalar else None,
            actuatorgravcomp=self.maybe(True, 0.3),
            **self.softness("limit"),
            **self.softness("friction"),
        )
        self.joints["scalar" if scalar else kind].append(name)
        if limit is not None:
            self.limited.append(("joint", name))

    def add_parts(self, body, name):
        for index in range(self.pick([1, 1, 2])):
            shape = self.pick([*SHAPES, "mesh"] if "contacts" in self.features else list(SHAPES))
            if "analytic" in self.features and shape != "sphere":
                shape = "capsule"
            geom = _add(
                body,
                "geom",
                name=f"{name}_geom{index}",
                type=shape,
                size=self.uniform(0.05, 0.11, SHAPES[shape]) if shape in SHAPES else None,
                mesh="rock" if shape == "mesh" else None,
                fluidshape=self.maybe("ellipsoid", 0.4, "fluid"),
                fluidcoef=self.maybe(self.uniform(0.2, 1.5, 5)),
                condim=self.pick([1, 3, 3, 4, 6]),
                friction=self.uniform(0.3, 1.2, 3) * [1, 0.02, 0.01],
                margin=self.maybe(self.uniform(0.001, 0.01), 0.2),
                gap=self.maybe(self.uniform(0.001, 0.02), 0.2),
                priority=self.maybe(1, 0.2),
                contype=self.maybe(0, 0.6),
                **self.softness(),
                **self.pose(0.05),
            )
            self.geoms.append(geom.get("name"))
        for index in range(2):
            shape = self.pick(list(SHAPES))
            size = self.uniform(0.04, 0.16, SHAPES[shape])
            self.sites.append(
                _add(body, "site", name=f"{name}_site{index}", type=shape, size=size, **self.pose(0.12)).get("name")
            )
        if "tendons" in self.features:
            shape, pose, radius = self.pick(["sphere", "cylinder"]), self.pose(0.1), self.uniform(0.04, 0.12)
            _add(
                body,
                "geom",
                name=f"{name}_wrap",
                type=shape,
                size=[radius, 0.1],
                mass=0,
                contype=0,
                conaffinity=0,
                **pose,
            )
            side = self.rng.normal(size=3)
            side *= radius * self.pick([0.5, 1.5, 3]) / np.linalg.norm(side)
            _add(body, "site", name=f"{name}_side", pos=pose["pos"] + side.round(4))
            self.wraps.append(name)

    def add_tendons(self):
        section = _add(self.root, "tendon")
        for index, kind in enumerate(["fixed", "straight", "wrapped", self.pick(["fixed", "straight", "wrapped"])]):
            # Few iterations do not go with constraints on wrapped tendons.
            name, kind = f"tendon{index}", "straight" if kind == "wrapped" and self.iterations else kind
            reach = [0.0, 0.3] if kind == "fixed" else [0.3, 0.9]
            limit = self.maybe([-0.2, 0.2] if kind == "fixed" else [0.2, self.uniform(0.8, 2)], 0.5, "limits")
            tendon = _add(
                section,
                "fixed" if kind == "fixed" else "spatial",
                name=name,
                stiffness=self.maybe(self.polynomial(10), 0.7, "springs"),
                damping=self.maybe(self.polynomial(0.5), 0.7, "springs"),
                springlength=self.pick([None, self.uniform(*reach), [0, 0.4], np.sort(self.uniform(*reach, 2))]),
                armature=self.maybe(self.uniform(0.01, 0.05), 0.4) if kind != "wrapped" else None,
                frictionloss=self.maybe(self.uniform(0.05, 0.5), 0.3, "limits"),
                range=limit,
                margin=self.maybe(0.02, 0.3),
                actuatorfrcrange=self.maybe(self.interval(0.5, 3), 0.4),
                **self.softness("limit"),
                **self.softness("friction"),
            )
            if kind == "fixed":
                for joint in self.pick(self.joints["scalar"], self.pick([1, 2, 3])):
                    _add(tendon, "joint", joint=joint, coef=self.uniform(-1, 1))
            else:
                self.add_branch(tendon, kind == "wrapped")
                if self.chance(0.4):
                    _add(tendon, "pulley", divisor=self.pick([2, 3]))
                    self.add_branch(tendon, kind == "wrapped")
            self.tendons.append(name)
            if kind != "wrapped":
                self.armed_tendons.append(name)
            if limit is not None:
                self.limited.append(("tendon", name))

    def add_branch(self, tendon, wrapped):
        for place, site in enumerate(self.pick(self.sites, self.pick([2, 3]))):
            if place and wrapped:
                body = self.pick(self.wraps)
                _add(tendon, "geom", geom=f"{body}_wrap", sidesite=self.maybe(f"{body}_side", 0.7))
            _add(tendon, "site", site=site)

    def transmission(self):
        """The attributes of a random one-output transmission."""
        site, other = self.pick(self.sites, 2)
        gear = self.uniform(-1, 1, 6)
        joint = self.pick(self.joints["scalar"])
        choices = [
            {
                "joint": joint,
                "gear": gear[0],
                "damping": self.maybe(self.polynomial(0.3)),
                "armature": self.maybe(0.02),
            },
            {"site": site, "gear": gear},
            {"site": site, "refsite": other, "gear": gear * self.pick([1, [0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0]])},
            {"cranksite": site, "slidersite": other, "cranklength": self.uniform(2, 4), "gear": gear[0]},
        ]
        for name in self.pick(self.joints["ball"], 1) + self.pick(self.joints["free"], 1):
            choices.append({self.pick(["joint", "jointinparent"]): name, "gear": gear, "damping": self.maybe(0.1)})
        for name in self.pick(self.tendons, 2):
            armature = self.maybe(0.02, 0.3) if name in self.armed_tendons else None
            choices.append({"tendon": name, "gear": gear[0], "damping": self.maybe(0.2), "armature": armature})
        return self.pick([*choices, choices[0]])

    def add_actuators(self):
        section = _add(self.root, "actuator")
        for index in range(8):
            kind = self.pick(ACTUATORS)
            tag, attributes = getattr(self, kind)()
            _add(section, tag, name=f"actuator{index}", group=self.maybe(3, 0.15), **attributes)
            self.actuators.append(f"actuator{index}")

    def clamps(self):
        return {
            "ctrlrange": self.maybe(self.interval(0.5, 2)),
            "forcerange": self.pick([None, None, None, self.interval(0.5, 4), self.interval(0.5, 4), [0.2, 2]]),
        }

    def motor(self):
        return "motor", self.transmission() | self.clamps()

    def position(self):
        gains = {"kp": self.uniform(1, 5), "kv": self.maybe(self.uniform(0.05, 0.3)), "timeconst": self.maybe(0.05)}
        return "position", self.transmission() | self.clamps() | gains

    def intvelocity(self):
        gains = {"kp": self.uniform(1, 5), "kv": self.maybe(0.1), "actrange": self.maybe(self.interval(0.3, 1))}
        return "intvelocity", self.transmission() | self.clamps() | gains

    def general(self):
        dyntype = self.pick(["none", "integrator", "filter", "filterexact"])
        law = {
            "dyntype": dyntype,
            "dynprm": self.uniform(0.01, 0.1),
            "gaintype": self.pick(["fixed", "affine"]),
            "gainprm": self.uniform(-1, 1, 3) * [2, 0.5, 0.05],
            "biastype": self.pick(["none", "affine"]),
            "biasprm": self.uniform(-1, 0, 3) * [1, 2, 0.2],
        }
        if dyntype != "none":
            law |= {"actearly": self.chance(), "actrange": self.maybe(self.interval(0.3, 1))}
        return "general", self.transmission() | self.clamps() | law

    def muscle(self):
        law = {
            "lengthrange": self.interval(0.2, 0.8),
            "range": [self.uniform(0.4, 0.8), self.uniform(1.1, 1.5)],
            "force": self.maybe(self.uniform(0.5, 3)),
            "scale": 2,
            "tausmooth": self.maybe(0.4),
        }
        transmission = self.transmission()
        while "site" in transmission:
            transmission = self.transmission()
        if "joint" not in transmission:  # a transmission that moves nothing has no scale for its force
            law["force"] = 1.5
        return "muscle", transmission | law

    def dcmotor(self):
        inputs = self.pick(["voltage", "none", "pos", "vel", "pos vel", "vel ff", "pos vel ff voltage", "ff voltage"])
        law = {
            "input": inputs,
            "resistance": self.uniform(0.5, 2),
            "motorconst": self.uniform(0.1, 0.5),
            "inductance": self.maybe([0, self.uniform(0.01, 0.05)]),
            "thermal": self.maybe([2, 0.5, 0, 0.02, 20, 25]),
            "saturation": self.maybe([self.uniform(0.2, 2), 0, self.pick([0, 50])]),
            "cogging": self.maybe([0.1, 6, 0.3]),
            "lugre": self.maybe([self.uniform(1, 3), 0.1, 0.2, 0.4, 0.5]),
            "ctrlrange": self.maybe(self.interval(0.5, 2)) if inputs != "none" else None,
        }
        if inputs not in ("voltage", "none"):
            ki, slew, imax, vmax = (self.pick([0, value]) for value in (2, 30, 0.4, 8))
            law["controller"] = [self.uniform(1, 3), ki if "pos" in inputs else 0, 0.2, slew, imax, vmax]
        return "dcmotor", self.transmission() | law

    def pid(self):
        inputs = self.pick(["pos", "pos vel", "pos vel ff", "vel", "vel ff", "pos ff"])
        law = {"input": inputs, "kp": self.uniform(1, 5), "kv": 0.2, "forcerange": self.maybe(self.interval(1, 5))}
        if "pos" in inputs:
            law |= {"ki": self.maybe(2), "imax": self.maybe(0.4), "slewmax": self.maybe(self.pick([20, 1000]))}
            law["posrange"] = self.maybe([-1, 1.5], 0.3)
        return "pid", self.transmission() | law

    def orientation(self):
        site, other = self.pick(self.sites, 2)
        target = self.pick([{"site": site, "refsite": other}] + [{"joint": name} for name in self.joints["ball"]])
        # Not both: whether MuJoCo damps a saturated orientation servo implicitly comes down to rounding.
        target["forcerange"], kv = self.pick([([0, self.uniform(1, 5)], 0), (None, 0.1)])
        if self.chance(0.7):
            return "orientation", target | {"kp": 2, "kv": kv, "input": self.pick(["expmap", "quat"])}
        law = {"dyntype": "integrator", "gaintype": "so3", "biastype": "so3", "gainprm": 2, "biasprm": [0, -2, -kv]}
        return "general", target | law | {"actearly": self.chance()}

    def adhesion(self):
        return "adhesion", {"body": self.pick(self.bodies), "gain": self.uniform(2, 10), "ctrlrange": [0, 2]}

    def add_equalities(self):
        section = _add(self.root, "equality")
        for _ in range(3):
            first, second = self.pick(self.bodies, 2)
            bodies = {"body1": first, "body2": self.maybe(second, 0.7), "anchor": self.uniform(-0.1, 0.1, 3)}
            sites = {"site1": f"{first}_site0", "site2": f"{second}_site1"}
            weld = {"torquescale": self.maybe(self.uniform(0.1, 2))}
            relpose = {"relpose": self.maybe(self.uniform(-0.3, 0.3, 7), 0.3)}
            choices = [
                ("connect", bodies),
                ("connect", sites),
                ("weld", bodies | weld | relpose),
                ("weld", sites | weld),
            ]
            for tag, names in (("joint", self.joints["scalar"]), ("tendon", self.tendons)):
                if names:
                    one, two = self.pick(names, 2)
                    coupling = {f"{tag}1": one, f"{tag}2": self.maybe(two, 0.8), "polycoef": self.uniform(-0.3, 0.3, 5)}
                    choices.append((tag, coupling))
            tag, attributes = self.pick(choices)
            softness = {"solref": [self.uniform(0.1, 0.3), 1], "solimp": [0.3, 0.7, self.uniform(0.05, 0.5)]}
            _add(section, tag, active=self.chance(0.85), **attributes, **softness)

    def add_contacts(self):
        section = _add(self.root, "contact")
        first, second = self.pick(self.bodies, 2)
        _add(section, "exclude", body1=first, body2=second)
        _add(
            section,
            "pair",
            geom1=self.pick(["floor", f"{first}_geom0"]),
            geom2=f"{second}_geom0",
            condim=self.pick([1, 3, 4, 6]),
            friction=self.uniform(0.3, 1.2, 5) * [1, 1, 0.02, 0.01, 0.01],
            solreffriction=self.maybe([0.05, 1]),
            margin=self.maybe(0.005),
            gap=self.maybe(0.01),
            **self.softness(),
        )

    def add_coatings(self):
        for element in (*self.root.find("worldbody").iter("geom"), *self.root.iter("pair")):
            if self.chance():
                element.set("adhesion", str(self.uniform(0.5, 10)))
                element.set("gap", str(self.uniform(0.01, 0.05)))
            if element.tag == "geom" and self.chance():
                element.set("surfacevel", " ".join(map(str, self.uniform(-2, 2, 6))))

    def frame(self, prefix):
        kind = self.pick(["body", "xbody", "geom", "site"])
        names = {"geom": self.geoms, "site": self.sites}.get(kind, self.bodies)
        return {f"{prefix}type": kind, f"{prefix}name": self.pick(names)}

    def add_sensors(self):
        section = _add(self.root, "sensor")
        targets = {
            "site": (
                self.sites,
                "accelerometer velocimeter gyro magnetometer force torque force torque touch touch touch",
            ),
            "joint": (self.joints["scalar"], "jointpos jointvel jointactuatorfrc"),
            "tendon": (self.tendons, "tendonpos tendonvel tendonactuatorfrc"),
            "actuator": (self.actuators, "actuatorpos actuatorvel actuatorfrc"),
            "body": (self.bodies, "subtreecom subtreelinvel subtreeangmom"),
        }
        for key, (names, tags) in targets.items():
            for tag in tags.split() if names else ():
                _add(section, tag, cutoff=self.maybe(self.uniform(0.5, 3), 0.15), **{key: self.pick(names)})
        for name in self.pick(self.joints["ball"], 1):
            _add(section, "ballquat", joint=name)
            _add(section, "ballangvel", joint=name)
        for key, name in self.limited:
            for quantity in ("pos", "vel", "frc"):
                _add(section, f"{key}limit{quantity}", **{key: name})
        for quantity in ("pos", "quat", "xaxis", "yaxis", "zaxis", "linvel", "angvel"):
            _add(section, f"frame{quantity}", **self.frame("obj"), **(self.frame("ref") if self.chance() else {}))
        for tag in ("framelinacc", "frameangacc"):
            _add(section, tag, **self.frame("obj"))
        for tag in ("clock", "e_potential", "e_kinetic"):
            _add(section, tag)
        for _ in range(4 if "contacts" in self.features else 0):
            self.add_contact_sensor(section)
        for name in self.sites[:2] if len(self.bodies) % 3 == 0 else ():  # they take a while to compile
            _add(section, "rangefinder", site=name, data="dist point depth")

    def add_history(self):
        step = 0.002
        for section in ("actuator", "sensor"):
            for element in self.root.findall(f"{section}/*"):
                if element.tag != "rangefinder" and self.chance(0.4) and element.get("input") != "none":
                    samples, period = self.pick([1, 2, 3, 5, 8]), self.pick([2 * step, 3 * step, 2.6 * step])
                    delay = self.pick([0, self.rng.integers(1, samples + 1), self.uniform(0, samples + 1)]) * step
                    element.attrib |= {"nsample": str(samples), "delay": f"{delay:.9g}"}
                    element.set("interp", self.pick(["zoh", "linear", "cubic"]))
                    if section == "sensor" and self.chance(0.4):
                        element.set("interval", f"{period:.9g} {self.pick([0, -step, -0.3 * step]):.9g}")

    def add_contact_sensor(self, section):
        # The order of a height field's contacts among others is not reproduced.
        reduce = self.pick(["mindist", "netforce"] + ["none", "maxforce"] * (not self.hilly))
        sides = {}
        for side in (1, 2):
            bodies = ["world", *self.pick(self.bodies, 2)]
            names = {"geom": ["floor", *self.pick(self.geoms, 2)], "body": bodies, "subtree": bodies}
            if kind := self.maybe(self.pick(list(names)), 0.5):
                sides[f"{kind}{side}"] = self.pick(names[kind])
            elif side == 1:
                sides["site"] = self.maybe(self.pick(self.sites), 0.3)
        fields = CONTACT_FIELDS[: 7 if reduce == "netforce" else None]
        data = [name for name in fields if self.chance()] or ["found"]
        _add(section, "contact", **sides, data=data, reduce=reduce, num=self.pick([1, 1, 2, 5]))
