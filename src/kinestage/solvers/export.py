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
from kinestage.fused.physics.constraint.drives import DriveLaw
from kinestage.mjmodel.compile.clutches import Clutches
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.constants import TENDON_SPRING_FIELDS
from kinestage.mjmodel.compile.materials import SOFTNESS_FIELDS
from kinestage.mjmodel.compile.messages import warnings_as_diagnostics
from kinestage.mjmodel.compile.spec import WIDEST_VIEW, SpecWriter, unique_names
from kinestage.mjmodel.compile.template import Template, simple_bodies
from kinestage.mjmodel.compile.translation import Translation
from kinestage.mjmodel.xml_text import unnest
from kinestage.model.enums import NO_SPEED_LIMIT, StateFlags
from kinestage.model.model import Model
from kinestage.solvers.editing import report_unsimulated
from kinestage.solvers.reader import MujocoReader
from kinestage.solvers.starts import Starts
from kinestage.stage.output import check_output, replacing

INITIAL_KEY = "initial"
"""The name of the last keyframe, which holds the model's initial state and control."""

# What the solver works out after compiling, such as gains from a damping ratio, and the pose of a site's mesh.
_RESOLVED = (
    *("jnt_stiffness", "jnt_solref", "jnt_solimp", "dof_damping", "actuator_biasprm", "tendon_lengthspring"),
    *("site_pos", "site_quat", *SOFTNESS_FIELDS, *TENDON_SPRING_FIELDS),
)
_KEY_FIELDS = {name: name for name in ("qpos", "qvel", "act", "ctrl", "plastic")} | {
    "mpos": "mocap_pos",
    "mquat": "mocap_quat",
}
_ARENA_PER_GEOM = 1 << 17  # bytes; plain MuJoCo cannot grow its memory as the solver does


def write_mjcf(model: Model, path: str | os.PathLike[str], world: int = 0, overrides: Mapping[str, Any] = {}) -> None:
    """Write one world, as the model is now, so that plain MuJoCo steps it to the same result.

    Meshes that came from files go into the folder `<stem>_assets`, named by their content. If anything fails, what
    was there before stays as it was.

    Args:
        model: The model.
        path: The file to write.
        world: Which world, with the global one's shapes.
        overrides: Values that take the place of the model's options, by column key.
    """
    if not 0 <= operator.index(world) < model.world_count:
        raise IndexError(f"world={world} is out of range: the model has {model.world_count} world(s)")
    check_output(path)
    compiled = CompiledModel(model, overrides)
    report_unsimulated(compiled, np.array([world]), None, set())
    own = compiled.cohort_of(world)
    translation = Translation(own.translation.cohort.subset(np.flatnonzero(own.ids == world)), visuals=True)
    template = Template(translation, simple_bodies(translation, translation))
    writer = _resolved_spec(template)
    _add_keyframes(writer.spec, compiled, world, translation, template.add_clutches(writer.spec))
    if len(Clutches.of(template.mj_model, translation.chart).sensors(template.mj_model)[0]):
        diagnose("export-differs", "to MuJoCo a drive is a constraint, so a jointactuatorfrc sensor does not read it")
    if (template.mj_model.cam_fovy > WIDEST_VIEW).any():
        diagnose("export-differs", f"MJCF has no orthographic view of more than {WIDEST_VIEW} m; it is cut to that")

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


def _resolved_spec(template: Template) -> SpecWriter:
    translation, base = template.translation, template.mj_model
    fields = translation.fields | {name: getattr(base, name)[None] for name in _RESOLVED if name in translation.fields}
    if base.nactuator:
        fields["actuator_lengthrange"] = base.actuator_lengthrange[None, base.actuator_outadr]
    simple = translation.cohort["mujoco:body_simple"][0, translation.layout.rows["body"]]
    writer = SpecWriter(translation.cohort, translation.layout, fields, simple.tolist())
    writer.spec.compiler.savecompiled = False  # else numbers are cut to six digits
    if base.ngeom * _ARENA_PER_GEOM > base.narena:
        writer.spec.memory = base.ngeom * _ARENA_PER_GEOM
    return writer


def _add_keyframes(spec: Any, compiled: CompiledModel, world: int, translation: Translation, probes: int) -> None:
    """Add the world's keyframes, then its initial state. Drives are actuators here, so their targets are inputs."""
    cohort, starts, reader = translation.cohort, Starts(compiled), MujocoReader(compiled)
    names = unique_names([*cohort.first("mujoco:key_label"), INITIAL_KEY], "key")
    for row, name in enumerate(names):
        start = starts.ports(np.array([world]), row if row < len(names) - 1 else None, {}, {}, StateFlags.ALL)
        rows = reader.read(start, start, world, resetting=True)
        rows |= {field: np.append(rows[field], np.zeros(probes)) for field in ("qpos", "qvel")}
        spec.add_key(name=name, time=rows["time"][0], **{key: rows[field] for key, field in _KEY_FIELDS.items()})
    ball_rates = cohort["joint_target_qd"][0, translation.layout.lowered.drives.balls[:, None] + np.arange(3)]
    if ball_rates.any() or any(cohort[key].any() for key in ("joint_f", "joint_act", "body_f")):
        diagnose("export-differs", "MJCF cannot hold applied forces or a ball drive's target rate; they are left out")
    laws = DriveLaw(*translation.fields["chart.drive"][0, translation.layout.lowered.drives.balls].T)
    if np.less(laws.speed, NO_SPEED_LIMIT).any():
        diagnose("export-differs", "MJCF cannot hold a ball drive's speed limit; it is left out")
    if translation.chart.held["qvel"]:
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
