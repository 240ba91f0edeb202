"""The writers of formats that lie above the solver in the package. The layer that has them enters them here."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from kinestage.model.model import Model

Writer = Callable[[Model, str | os.PathLike[str], int, Mapping[str, Any]], None]
"""Takes a model, a path, a world, and values that take the place of the model's options."""

WRITERS: dict[str, Writer] = {}
"""By format. `kinestage.builder` enters "usd", and every import of the package loads that module."""
