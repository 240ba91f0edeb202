"""MJCF import."""

import os
from typing import Any

import mujoco

from kinestage.formats.reader import read_model
from kinestage.model.builder import CoreBuilder


def add_mjcf(builder: CoreBuilder, source: str | os.PathLike[str], *, xform: Any = None) -> None:
    """Add an MJCF model from a path or XML text, moved by the pose `xform`."""
    is_text = isinstance(source, str) and source.lstrip().startswith("<")
    spec = mujoco.MjSpec.from_string(source) if is_text else mujoco.MjSpec.from_file(os.fspath(source))
    scene = builder.blank()
    read_model(scene, spec, spec.compile())
    builder.add_builder(scene, xform)
