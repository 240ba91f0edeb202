"""The public builder: the core one, MuJoCo's columns, and the importers."""

import importlib
import os
from collections.abc import Iterable
from typing import Any

from kinestage.mjmodel.columns import declare_mujoco
from kinestage.mjmodel.options import option_values
from kinestage.model.builder import CoreBuilder
from kinestage.model.columns import declare_core
from kinestage.model.enums import Axis
from kinestage.model.schema import Schema

PathOrText = str | os.PathLike[str]


class ModelBuilder(CoreBuilder):
    """Collects a scene from files and calls. `finalize` turns it into a `Model`.

    An empty builder takes its up axis, gravity, timestep and options from the first scene or builder that is added to
    it. What is passed here wins.

    Args:
        up_axis: The axis that points up; by default Z.
        gravity: [m/s²] in world axes, (3,); by default 9.81 down.
        **options: MuJoCo's options by name, such as `timestep` [s], `integrator` or `cone`.
    """

    base_schema = Schema([declare_core, declare_mujoco])

    def __init__(
        self, up_axis: Axis | str | None = None, gravity: Iterable[float] | None = None, **options: Any
    ) -> None:
        super().__init__(up_axis, gravity)
        if options:
            self.set_options(**options)

    def set_options(self, **options: Any) -> None:
        """Choose MuJoCo's options by name, as in the constructor. They win over those of any scene."""
        for key, value in option_values(options, self.tables.schema, self.get_field).items():
            self.settings.choose(key, value)

    def add_mjcf(self, source: PathOrText, **options: Any) -> None:
        """Add an MJCF model from a path or XML text. See `kinestage.formats.mjcf.importer.add_mjcf` for the options."""
        importlib.import_module("kinestage.formats.mjcf.importer").add_mjcf(self, source, **options)

    def add_urdf(self, source: PathOrText, **options: Any) -> None:
        """Add a URDF robot from a path or XML text. See `kinestage.formats.urdf.importer.add_urdf` for the options."""
        importlib.import_module("kinestage.formats.urdf.importer").add_urdf(self, source, **options)

    def add_usd(self, source: Any, **options: Any) -> dict[str, Any]:
        """Add a USD scene, and return maps from prim paths to rows. See `kinestage.bridge.usd.add_usd`."""
        return dict(importlib.import_module("kinestage.bridge.usd").add_usd(self, source, **options))
