"""Scenes on show: in a browser, which needs the `view` extra, or through Newton's viewer calls, also in a USD file."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from kinestage.errors import MissingExtraError
from kinestage.viewer.base import ViewerBase, ViewerNull
from kinestage.viewer.usd import ViewerUSD

if TYPE_CHECKING:
    from kinestage.viewer.app import Viewer
    from kinestage.viewer.browser import ViewerViser

__all__ = ["Viewer", "ViewerBase", "ViewerNull", "ViewerUSD", "ViewerViser"]


def __getattr__(name: str) -> object:
    if name not in ("Viewer", "ViewerViser"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}; the viewers are {', '.join(__all__)}")
    if find_spec("viser") is None:
        raise MissingExtraError.of("The viewer", "view")
    from kinestage.viewer import app, browser

    return app.Viewer if name == "Viewer" else browser.ViewerViser
