"""Writing one world of a model as MJCF."""

import hashlib
import itertools
import operator
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kinestage.errors import diagnose
from kinestage.mjmodel.compile.cohort import partition
from kinestage.mjmodel.compile.compiled import CompiledCohort, Translation
from kinestage.mjmodel.compile.messages import warnings_as_diagnostics
from kinestage.mjmodel.compile.spec import SpecWriter, unique_names
from kinestage.mjmodel.compile.structure import structure
from kinestage.mjmodel.xml_text import unnest
from kinestage.model.model import Model
from kinestage.solvers.group import Engine, Group
from kinestage.solvers.reset import start_of
from kinestage.spatial import POSE_TO_MUJOCO
from kinestage.stage.output import check_output, replacing

INITIAL_KEY = "initial"
"""The name of the last keyframe, which holds the model's initial state and control."""

# What the solver works out after compiling, such as gains from a damping ratio, and the pose of a site's mesh.
_RESOLVED = (
    *("jnt_stiffness", "jnt_solref", "dof_damping", "actuator_biasprm", "tendon_lengthspring"),
    *("site_pos", "site_quat"),
)
_ARENA_PER_GEOM = 1 << 17  # bytes; plain MuJoCo cannot grow its memory as the solver does


def write_mjcf(model: Model, overrides: Mapping[str, Any], path: str | os.PathLike[str], world: int = 0) -> None:
    """Write one world, as the model is now, so that plain MuJoCo steps it to the same result.

    Meshes that came from files go into the folder `<stem>_assets`, named by their content. If anything fails, what
    was there before stays as it was.

    Args:
        model: The model.
        overrides: Values that take the place of the model's options, by column key.
        path: The file to write.
        world: Which world, with the global one's shapes.
    """
    if not 0 <= operator.index(world) < model.world_count:
        raise IndexError(f"world={world} is out of range: the model has {model.world_count} world(s)")
    check_output(path)
    model.settle()
    worlds = next(each for each in partition(model, overrides, structure) if world in each.ids)
    compiled = CompiledCohort(Translation(worlds.subset(np.flatnonzero(worlds.ids == world)), visuals=True), threads=1)
    writer = _resolved_spec(compiled)
    _add_keyframes(writer.spec, model, Group(Engine(compiled, np.dtype(np.float64), compile_poses=False)))

    output = _Output(Path(path))
    writer.spec.modelname = output.path.stem.encode(errors="replace").decode()
    files = {}
    for mesh in writer.spec.meshes:
        if mesh.file:
            data = writer.assets.files[mesh.file]
            mesh.file = output.add(data, Path(mesh.file).suffix)
            files[mesh.file] = data
    writer.spec.assets = files
    with warnings_as_diagnostics(None):
        text = writer.spec.to_xml().encode()
    output.write(unnest(text, lambda part: output.add(part, ".xml")))


def _resolved_spec(compiled: CompiledCohort) -> SpecWriter:
    translation, base = compiled.translation, compiled.base
    fields = translation.fields | {name: getattr(base, name)[None] for name in _RESOLVED if name in translation.fields}
    if base.nactuator:
        fields["actuator_lengthrange"] = base.actuator_lengthrange[None, base.actuator_outadr]
    simple = translation.cohort["mujoco:body_simple"][0, translation.layout.rows["body"]]
    writer = SpecWriter(translation.cohort, translation.layout, fields, simple.tolist())
    writer.spec.compiler.savecompiled = False  # else numbers are cut to six digits
    if base.ngeom * _ARENA_PER_GEOM > base.narena:
        writer.spec.memory = base.ngeom * _ARENA_PER_GEOM
    return writer


def _add_keyframes(spec: Any, model: Model, group: Group) -> None:
    """Add the world's keyframes, then its initial state. Drives are actuators here, so their targets are inputs."""
    worlds, state, control = group.translation.cohort, model.state(), model.control()
    drives = group.drive_inputs(control)[0]
    names = unique_names([*worlds.first("mujoco:key_label"), INITIAL_KEY], "key")
    for row, name in enumerate(names):
        start = start_of(group, state, [row] if row < len(names) - 1 else None)
        values = {field: each[0] for field, each in start.items()}
        values["ctrl"] = np.concatenate([values.get("ctrl", worlds["mujoco:ctrl"][0, : group.user_inputs]), drives])
        if "mocap" in values:
            poses = values.pop("mocap")[:, POSE_TO_MUJOCO]
            values.update(mpos=poses[:, :3].ravel(), mquat=poses[:, 3:].ravel())
        spec.add_key(name=name, **values)

    ball_rates = worlds["joint_target_qd"][0, group.drives.balls[:, None] + np.arange(3)]
    if ball_rates.any() or any(worlds[key].any() for key in ("joint_f", "joint_act", "body_f")):
        diagnose("export-differs", "MJCF cannot hold applied forces or a ball drive's target rate; they are left out")
    if len(group.held_qvel):
        diagnose("export-differs", "MJCF has no kinematic joints; they get a huge armature, and keep their velocity")


class _Output:
    """An MJCF file and the files that it refers to, written all or not at all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.with_name(re.sub(r"[^\w.-]", "_", path.stem) + "_assets")
        self.pending: dict[Path, bytes] = {}

    def add(self, data: bytes, suffix: str) -> str:
        """Plan a file, and return its relative path. No file with other content is ever replaced."""
        stem = hashlib.blake2b(data, digest_size=8).hexdigest()
        for attempt in itertools.count():
            file = self.folder / f"{stem}{f'-{attempt}' if attempt else ''}{suffix}"
            if not os.path.lexists(file):
                self.pending[file] = data
                break
            if file.is_file() and file.read_bytes() == data:
                break
        return f"{self.folder.name}/{file.name}"

    def write(self, text: bytes) -> None:
        """Write the planned files, then put the MJCF file in place."""
        new_folder = bool(self.pending) and not self.folder.exists()
        try:
            if new_folder:
                self.folder.mkdir()
            for path, data in (*self.pending.items(), (self.path, text)):
                with replacing(path) as draft:
                    draft.write_bytes(data)
        except BaseException:
            if not (self.path.is_file() and self.path.read_bytes() == text):  # else it needs the others
                for path in self.pending:
                    path.unlink(missing_ok=True)
                if new_folder and self.folder.is_dir():
                    self.folder.rmdir()
            raise
