"""Which rows of a model stand for which prims of a stage."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinestage.bridge.importer.links import KINDS, SLIDES, TURNS
from kinestage.bridge.provenance import prim_labels
from kinestage.model.enums import Axis, DofType, JointType
from kinestage.model.model import Model
from kinestage.model.settings import up_axis_turn
from kinestage.spatial import Arr, normalize, quat_inverse, quat_rotate
from kinestage.stage import Stage

_SHOWN = 10


class Copy(NamedTuple):
    """One copy of a scene in a world: the `Stage.id` that it was imported from, or "", and its label prefix."""

    source: str
    prefix: str


@dataclass(frozen=True)
class Match:
    """One copy of a stage's scene in a model.

    Attributes:
        world: Its world; -1 if the model's worlds share it.
        prefix: What its labels have before the prim paths.
        placement: (7,) the stage's frame, in metres, in the model's world.
        bodies: (B,) its bodies.
        paths: Their prims.
        joints: (J,) the joints that carry those bodies, and those that close loops between them.
        dofs: (D,) the DOFs of those joints that a joint prim describes.
        dof_paths, instances, signs: (D,) each one's prim, the instance name of its state and drive there, and the
            stage's value over the model's.
    """

    world: int
    prefix: str
    placement: Arr
    bodies: Arr
    paths: list[str]
    joints: Arr
    dofs: Arr
    dof_paths: Arr
    instances: Arr
    signs: Arr


def split_label(label: str) -> tuple[str, str]:
    """Return the prefix that merging put before a label, or "", and the rest."""
    prefix, found, rest = label.rpartition("//")
    return (prefix, "/" + rest) if found else ("", label)


def match(model: Model, stage: Stage, world: int | None, prefix: str | None) -> Match:
    """Find the one copy of the stage's scene that `world` and `prefix` leave, and check its labels."""
    read, worlds = model.tables.read, model.worlds_of("body")
    if world is not None and operator.index(world) not in range(model.world_count):
        raise IndexError(f"world={world} is out of range: the model has {model.world_count} worlds")
    copy, bodies = _find_copy(model, stage, world, prefix)
    found = np.unique(worlds[bodies])
    if (found >= 0).sum() > 1:
        raise ValueError(f"the stage's bodies are in {(found >= 0).sum()} worlds of the model; choose one with world=")
    paths = [split_label(label)[1] for label in prim_labels(model.tables, "body", bodies)]
    repeated = [path for path, count in Counter(paths).items() if count > 1]
    if repeated:
        raise ValueError(
            f"several bodies have the label {_listed(repeated)}. Give each copy of a scene its own label_prefix."
        )

    bound = np.zeros(model.body_count + 1, bool)
    bound[bodies] = True
    parents, children = read("joint_parent"), read("joint_child")
    joints = np.flatnonzero(bound[np.where(children < 0, parents, children)])
    carries = np.append(model.topology.carrier, [-1])[children[joints]] == joints
    if copy.source:  # loops that the application added are its own
        joints = joints[carries | (read("usd:joint_stage", joints) == copy.source)]
    dofs = np.flatnonzero(np.isin(read("joint_dof_joint"), joints) & (read("joint_dof_type") != DofType.FREE))
    if copy.source:
        placement = read("usd:body_placement", bodies[:1])[0]
        dofs = dofs[read("usd:dof_prim", dofs) != ""]
        dof_paths, instances, signs = (read(f"usd:dof_{name}", dofs) for name in ("prim", "instance", "sign"))
        _check_paths(stage, "joint", dof_paths)
    else:
        placement = np.array(up_axis_turn(Axis.from_any(stage.info.up_axis), model.up_axis))
        dof_paths, instances, signs = _axes_by_label(model, stage, dofs, dict(zip(bodies.tolist(), paths)))
    world = int(found.max(initial=world or 0))
    return Match(world, copy.prefix, placement, bodies, paths, joints, dofs, dof_paths, instances, signs.astype(float))


def _find_copy(model: Model, stage: Stage, world: int | None, prefix: str | None) -> tuple[Copy, Arr]:
    """Return the rows that were imported from this very stage, or else those whose labels are all its prims."""
    read, known = model.tables.read, stage.prims.rows
    rows = (
        np.arange(model.body_count) if world is None else np.flatnonzero(np.isin(model.worlds_of("body"), (-1, world)))
    )
    imported = "usd:body_stage" in model.tables.schema.columns
    sources = read("usd:body_stage", rows) if imported else np.full(len(rows), "", object)
    own = sources == stage.id
    if own.any():
        rows, sources = rows[own], sources[own]
    copies: dict[Copy, list[int]] = defaultdict(list)
    missing: dict[Copy, list[str]] = defaultdict(list)
    for row, source, label in zip(rows.tolist(), sources, prim_labels(model.tables, "body", rows)):
        before, path = split_label(label)
        copies[Copy(source, before)].append(row)
        if path not in known:
            missing[Copy(source, before)].append(path)

    offered = [copy for copy in copies if prefix in (None, copy.prefix)]
    if not offered and (copies or stage.prims.with_schema("PhysicsRigidBodyAPI").any()):
        if prefix is None or not copies:
            raise ValueError("the model has no bodies" + ("" if world is None else f" in world {world}"))
        raise ValueError(f"no body has label_prefix={prefix!r}; there are {_listed(c.prefix for c in copies)}")
    fitting = [copy for copy in offered if not missing[copy]]
    if offered and not fitting:
        _check_paths(stage, "body", missing[min(offered, key=lambda copy: len(missing[copy]) / len(copies[copy]))])
    if len(fitting) > 1:
        prefixes = {copy.prefix for copy in fitting}
        way_out = f"choose with world=, or with label_prefix= from {_listed(sorted(prefixes))}"
        if len(prefixes) == 1:
            way_out = "choose with world=, or attach the very stage that one of them was imported from"
        raise ValueError(f"the model has {len(fitting)} scenes that fit the stage; {way_out}")
    copy = fitting[0] if fitting else Copy("", "")
    return copy, np.array(copies[copy], int)


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(map(repr, distinct[:_SHOWN])) + (f" and {len(distinct) - _SHOWN} more" * (len(distinct) > _SHOWN))


def _check_paths(stage: Stage, table: str, paths: Iterable[str]) -> None:
    missing = [path for path in paths if path not in stage.prims.rows]
    if missing:
        raise ValueError(
            f"the stage has no prim for the {table} labels {_listed(missing)}. "
            f"Label each {table} with the path of its prim, or attach the stage that the model was made from."
        )


def _axes_by_label(model: Model, stage: Stage, dofs: Arr, body_paths: dict[int, str]) -> tuple[Arr, Arr, Arr]:
    """Return the prim, instance and sign of DOFs that no importer made, from their labels and their axes."""
    read, prims = model.tables.read, stage.prims
    joints, kinds = read("joint_dof_joint", dofs), read("joint_dof_type", dofs)
    labels = zip(read("joint_dof_label", dofs), read("joint_label", joints))
    spellings = [[split_label(label)[1] for label in pair] for pair in labels]
    paths = np.array([own if own in prims.rows else of_joint for own, of_joint in spellings], object)
    _check_paths(stage, "joint", paths)
    ends = _JointEnds(stage, list(dict.fromkeys(paths)), list(body_paths.values()))

    instances, signs = np.full(len(dofs), "", object), np.ones(len(dofs))
    for index, (path, kind, joint, axis) in enumerate(zip(paths, kinds, joints.tolist(), read("joint_axis", dofs))):
        type_name = prims.type_names[prims.rows[path]]
        scalar = JointType.PRISMATIC if kind == DofType.LINEAR else JointType.REVOLUTE
        allowed = {DofType.LINEAR: (scalar,), DofType.ANGULAR: (scalar, JointType.BALL)}.get(kind, (JointType.BALL,))
        if KINDS.get(type_name) not in (*allowed, JointType.D6):
            raise ValueError(
                f"{model.describe('joint', joint)} has a {DofType(kind).name.lower()} axis, "
                f"but {path} is a {type_name or 'prim with no type'}. Label it with a joint prim of its kind."
            )
        child = body_paths.get(model.tables.get("joint_child", joint))
        side = 0 if ends.body(path, 0) == child != ends.body(path, 1) else 1
        along = ends.in_joint_frame(path, side, quat_rotate(model.tables.get("joint_X_c", joint)[3:], axis))
        if KINDS[type_name] == scalar:
            letter, instances[index] = ends.axis(path), "linear" if kind == DofType.LINEAR else "angular"
        else:
            letter = int(np.abs(axis if kind == DofType.BALL else along).argmax())
            instances[index] = (SLIDES if kind == DofType.LINEAR else TURNS)[letter]
        opposed = kind != DofType.BALL and along[letter] < -1e-6
        signs[index] = 1.0 if opposed == (side == 0) else -1.0
    repeated = [f"{path} ({name})" for (path, name), count in Counter(zip(paths, instances)).items() if count > 1]
    if repeated:
        raise ValueError(f"several of the model's axes stand for {_listed(repeated)}; give each joint its own label")
    return paths, instances, signs


class _JointEnds:
    """The two sides of some joint prims."""

    def __init__(self, stage: Stage, paths: list[str], bodies: list[str]) -> None:
        self._prims, joints = stage.prims, stage.query(paths)
        names = [f"physics:{name}" for name in ("body0", "body1", "localRot0", "localRot1", "axis")]
        self._values = {
            (path, name): value
            for name in names
            for path, value, present, *_ in zip(paths, *stage.sample(joints, name))
            if present
        }
        self._owners = self._prims.nearest(np.isin(np.arange(len(self._prims.paths)), stage.query(bodies).rows))
        self._linear = stage.read(stage.query(), "source:matrix")[:, :3, :3] if paths else np.zeros(0)

    def _target(self, path: str, side: int) -> int:
        return self._prims.rows.get(next(iter(self._values.get((path, f"physics:body{side}"), ())), ""), -1)

    def body(self, path: str, side: int) -> str | None:
        """Return the bound body that one side is on."""
        target = self._target(path, side)
        return self._prims.paths[self._owners[target]] if target >= 0 and self._owners[target] >= 0 else None

    def axis(self, path: str) -> int:
        return Axis.from_any(self._values.get((path, "physics:axis"), "X"))

    def in_joint_frame(self, path: str, side: int, direction: Arr) -> Arr:
        """Return a direction, given in the frame of one side's body, in that side's joint frame."""
        if self.body(path, side):
            target = self._target(path, side)
            direction = np.linalg.pinv(self._linear[target]) @ self._linear[self._owners[target]] @ direction
        turn = normalize(self._values.get((path, f"physics:localRot{side}"), (0.0, 0.0, 0.0, 1.0)))
        return quat_rotate(quat_inverse(turn), direction)
