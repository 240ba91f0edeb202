"""The view of an `MjModel` that the physics reads: constants are folded, and fields that vary are loaded per world."""

import functools
import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtBias, mjtEq, mjtGain, mjtIntegrator, mjtObj, mjtSolver

from kinestage.fused.physics.algebra import Vec
from kinestage.fused.physics.arrays import MODEL_ARRAYS, SNAPPED, model_arrays, snapped
from kinestage.fused.physics.rays.sights import seen_geoms
from kinestage.fused.physics.variants import Frame, Variants, snapped_geom, snapped_to_body
from kinestage.jit import Buffer, ForeignArray, Index, Int, Lookup, Real, to_index

# Generated code may not depend on these, so they stay out of the cache key. Assets are read at run time, and
# MuJoCo's narrow phase reads its own options; the timestep and the iteration limits are arguments.
_UNREAD = re.compile(
    r"_.*|n?(mesh|bvh|oct|hfield|tex|mat|skin|flex|light|cam|key|name|path|user).*|.*_(rgba|user|matid)|flg_.*"
    r"|signature|nbuffer|narena|npolygonmax|ngravcomp|body_margin|dof_length|dof_M0|actuator_length0|eq_active0"
    r"|opt\.(timestep|(ls_|noslip_)?iterations|jacobian|(ccd|sdf|sleep|o)_.*)"
)
_CAMERA_FRAME = ("cam_bodyid", "cam_pos", "cam_quat")  # for frame sensors
_LENS = tuple(f"cam_{name}" for name in ("projection", "resolution", "fovy", "sensorsize", "intrinsic"))
_FRAMES = {"geom": ("geom_pos", "geom_quat"), "body": ("body_ipos", "body_iquat")}
_NO_VARIANTS = Variants()
_LAST_ASSET = float(1 << 24)  # ids are loaded as reals, which float32 holds exactly up to here


def readable(name: str) -> bool:
    """Return whether generated code may depend on a field."""
    return name in (*_CAMERA_FRAME, *_LENS) or not _UNREAD.fullmatch(name)


def field_of(mj_model: mujoco.MjModel, name: str) -> Any:
    """Return a field by a name such as "body_mass" or "opt.gravity"."""
    return getattr(mj_model.opt, name[4:]) if name.startswith("opt.") else getattr(mj_model, name)


def idle_constants(mj_model: mujoco.MjModel) -> set[str]:
    """Return the derived fields that a step of this model has no use for. They may be stale."""
    muscles = mjtGain.mjGAIN_MUSCLE in mj_model.actuator_gaintype.tolist()
    muscles |= mjtBias.mjBIAS_MUSCLE in mj_model.actuator_biastype.tolist()
    used = {"actuator_acc0": muscles, "tendon_length0": mjtEq.mjEQ_TENDON in mj_model.eq_type.tolist()}
    return {name for name, is_used in used.items() if not is_used}


def idle_lenses(mj_model: mujoco.MjModel) -> set[str]:
    """Return the fields of the cameras' lenses, unless a sensor may look through one."""
    return set(() if int(mjtObj.mjOBJ_CAMERA) in (*mj_model.sensor_objtype, *mj_model.sensor_reftype) else _LENS)


def _has_noslip(mj_model: mujoco.MjModel) -> bool:
    return bool(mj_model.opt.noslip_iterations > 0)


def _fields(mj_model: mujoco.MjModel) -> Iterator[tuple[str, Any]]:
    idle = idle_constants(mj_model) | idle_lenses(mj_model)
    idle |= set() if _has_noslip(mj_model) else {"opt.noslip_tolerance"}
    yield "seen", seen_geoms(mj_model)
    yield "noslip", _has_noslip(mj_model)
    for name in (*dir(mj_model), *(f"opt.{name}" for name in dir(mj_model.opt) if not name.startswith("_"))):
        if (
            readable(name)
            and name not in idle
            and isinstance(value := field_of(mj_model, name), np.ndarray | int | float)
        ):
            yield name, value


def fingerprint(mj_model: mujoco.MjModel, varying: Collection[str], variants: Variants = _NO_VARIANTS) -> str:
    """Return a digest of all that a `TracedModel` can fold into code."""
    digest = hashlib.sha256(repr(variants).encode())
    for name, value in _fields(mj_model):
        digest.update(f"{name}{np.shape(value)}".encode())
        if name in variants.confined:
            digest.update(value[~variants.elements(mj_model, name)].tobytes())
        digest.update(b"varies" if name in varying else np.asarray(value).tobytes())
    return digest.hexdigest()


class _Elements:
    """A float field, indexed by element."""

    def __init__(self, shape: tuple[int, ...], entry: Callable[[int], Real]) -> None:
        self._shape, self.entry = shape, entry

    def __len__(self) -> int:
        return self._shape[0]

    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return Vec(self[i] for i in chosen)
        if len(self._shape) == 1:
            return self.entry(chosen)
        return Vec(self.entry(chosen * self._shape[1] + i) for i in range(self._shape[1]))


class _Options:
    def __init__(self, read: Callable[[str], Any], arguments: dict[str, Real | Int]) -> None:
        self._read = read
        vars(self).update(arguments)

    def __getattr__(self, name: str) -> Any:
        value = self._read(f"opt.{name}")
        return value[:] if isinstance(value, _Elements) else value


class TracedModel:
    """An `MjModel` under its own field names.

    Sizes are ints and integer fields are lists. An element of a float field is a number or a `Vec`, traced if the
    field varies between worlds.

    Args:
        mj_model: The source of every constant.
        varying: The names of the fields that differ between worlds.
        load: Returns the traced entry of a varying field, given its name and flat index.
        timestep: The step [s], if not the model's own.
        iterations: The most iterations of the solver, if not the model's own. The lanes share it.
        ls_iterations: Likewise, of each line search.
        noslip_iterations: Likewise, of the noslip pass. Whether there is one is `mj_model`'s to say.
        locate: Returns the address of one of `MODEL_ARRAYS` or, for a varying field, that of each lane's row.
            Without it they are read in Python.
        variants: The elements outside which some of `varying` are folded after all.
        held: The varying fields that derivatives are taken by, flat. `gather` reads those from here.

    Attributes:
        body_products: Zeros for the products of inertia in the principal axes, (bodies, 3), if a derivative needs them.
    """

    body_products: Buffer | None = None

    def __init__(
        self,
        mj_model: mujoco.MjModel,
        varying: Collection[str] = (),
        load: Callable[[str, int], Real] | None = None,
        timestep: Real = None,
        iterations: Int = None,
        ls_iterations: Int = None,
        noslip_iterations: Int = None,
        locate: Callable[[str], Int | tuple[Int, ...]] | None = None,
        variants: Variants = _NO_VARIANTS,
        held: Mapping[str, Buffer] | None = None,
    ) -> None:
        self._variants, self._held = variants, held or {}
        self.mj_model, self.varying, self._load, self._locate = mj_model, varying, load, locate
        given = {"timestep": timestep, "iterations": iterations, "ls_iterations": ls_iterations}
        given["noslip_iterations"] = noslip_iterations
        arguments = {name: getattr(mj_model.opt, name) if value is None else value for name, value in given.items()}
        self.opt: Any = _Options(self._read, arguments)

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = self._read(name)
        return value

    def replaced(self, **fields: Vec) -> "TracedModel":
        """Return this model with other values for some float fields that have one number per element."""
        model = TracedModel(self.mj_model)
        vars(model).update(vars(self), **fields)
        return model

    def _read(self, name: str) -> Any:
        if not readable(name):
            raise AttributeError(f"{name} is not part of the cache key, so generated code may not depend on it")
        value = field_of(self.mj_model, name)
        if name in self.varying and (load := self._load) and not np.ndim(value):
            return load(name, 0)
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.kind != "f" and name not in self.varying:
            return value.tolist()
        stored = self._stored(name)
        if not self._variants.bodies or name not in (*_FRAMES["geom"], *_FRAMES["body"]):
            return stored
        own, width = self._variants.elements(self.mj_model, name), value.shape[1]
        owner = name.partition("_")[0]
        frame, part = functools.partial(self._snapped_frame, owner), _FRAMES[owner].index(name)
        return _Elements(
            value.shape, lambda i: frame(i // width)[part][i % width] if own[i // width] else stored.entry(i)
        )

    def _stored(self, name: str) -> _Elements:
        """Return a float field: loaded where it varies, and elsewhere as MuJoCo uses it."""
        value, load, confined = field_of(self.mj_model, name), self._load, self._variants.confined
        if load and name in self.varying and name not in confined:
            return _Elements(value.shape, functools.partial(load, name))
        if name in SNAPPED:
            value = snapped(self.mj_model, name, set(self.varying).difference(confined))
        folded = value.ravel().tolist()
        if not (load and name in confined):
            return _Elements(value.shape, folded.__getitem__)
        own = self._variants.elements(self.mj_model, name).repeat(value[0].size)
        return _Elements(value.shape, lambda index: load(name, index) if own[index] else folded[index])

    @functools.cached_property
    def _frames(self) -> dict[str, list[_Elements]]:
        return {owner: list(map(self._stored, names)) for owner, names in _FRAMES.items()}

    def _snapped_frame(self, owner: str, element: int) -> Frame:
        """Return the frame of a geom, or the inertial one of a body, among the variants."""
        (pos, quat), (ipos, iquat) = self._frames["geom"], self._frames["body"]
        if owner == "body":
            return snapped_to_body((ipos[element], iquat[element]))
        body = self.geom_bodyid[element]
        return snapped_geom((pos[element], quat[element]), (ipos[body], iquat[body]))

    def array(self, name: str) -> ForeignArray:
        """Return one of `MODEL_ARRAYS`, flat."""
        source = self._locate(name) if self._locate else model_arrays(self.mj_model, [name], np.dtype(float))[name]
        return ForeignArray(source, MODEL_ARRAYS[name].cell)

    def gather(self, name: str, element: Int | Index) -> Any:
        """Return an element, chosen at run time, of a float field that is among `MODEL_ARRAYS`."""
        field, array = field_of(self.mj_model, name), self.array(name)
        if name in self._held:
            entries = Vec(self._held[name].read(field[0].size, element * field[0].size))
            return entries if field.ndim > 1 else entries[0]
        if name not in self.varying and name not in SNAPPED and (field == field[0]).all():
            return getattr(self, name)[0]
        return Vec(array.row(element, field.shape[1])) if field.ndim > 1 else array[element]

    def dataid(self, geom: Int | Index) -> Index:
        """Return the id of a geom's mesh or height field, in which the worlds may differ; 0 if it has none."""
        return to_index(self.gather("geom_dataid", geom), _LAST_ASSET)

    @property
    def has_noslip(self) -> bool:
        """Whether the noslip pass runs."""
        return _has_noslip(self.mj_model)

    @property
    def is_dual(self) -> bool:
        """Whether the constraints' forces are unknowns of their own, rather than following from the accelerations."""
        return self.has_noslip or self.opt.solver == int(mjtSolver.mjSOL_PGS)

    @property
    def is_discrete(self) -> bool:
        """Whether the integrator is `discrete`."""
        return bool(self.opt.integrator == int(mjtIntegrator.mjINT_DISCRETE))

    def disabled(self, flag: mujoco.mjtDisableBit) -> bool:
        """Return whether a disable flag is set."""
        return bool(self.opt.disableflags & int(flag))

    def body_dofs(self, body: int) -> range:
        """Return the DOFs of a body's own joints."""
        return range(self.body_dofadr[body], self.body_dofadr[body] + self.body_dofnum[body])

    def body_joints(self, body: int) -> range:
        """Return a body's own joints."""
        return range(self.body_jntadr[body], self.body_jntadr[body] + self.body_jntnum[body])

    def tendon_path(self, tendon: int) -> range:
        """Return a tendon's items in the `wrap_` fields."""
        return range(self.tendon_adr[tendon], self.tendon_adr[tendon] + self.tendon_num[tendon])

    def dof_chain(self, dof: int) -> list[int]:
        """Return `dof` and its ancestors, ascending."""
        chain = []
        while dof >= 0:
            chain.append(dof)
            dof = self.dof_parentid[dof]
        return chain[::-1]

    def body_chain(self, body: int) -> list[int]:
        """Return all the DOFs that move a body, ascending."""
        dofs = self.body_dofs(self.body_weldid[body])
        return self.dof_chain(dofs[-1]) if dofs else []


class FieldLookup:
    """Some elements of a float field or of a list, to be indexed by position at run time."""

    def __init__(self, field: Any, elements: Iterable[int]) -> None:
        values = [field[element] for element in elements]
        self._is_vector = any(isinstance(value, Vec) for value in values)
        self._tables = [Lookup(column) for column in (zip(*values) if self._is_vector else [values])]

    def __getitem__(self, index: Int) -> Any:
        return Vec(table[index] for table in self._tables) if self._is_vector else self._tables[0][index]
