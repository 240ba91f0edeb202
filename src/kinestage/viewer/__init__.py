"""A running scene in a browser. It needs the `view` extra."""

from importlib.util import find_spec

from kinestage.errors import MissingExtraError

if find_spec("viser") is None:
    raise MissingExtraError.of("The viewer", "view")

from kinestage.viewer.app import Viewer

__all__ = ["Viewer"]
