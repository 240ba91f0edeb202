"""Which pages the viewer's server talks to."""

import pytest
import viser
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from kinestage.viewer.server import listen, stop


def test_only_its_own_page_gets_the_scene():
    server, url = listen("127.0.0.1", 0, "scene")

    def first_message(origin):
        protocols = [f"viser-v{viser.__version__}"]
        with connect(url.replace("http", "ws"), origin=origin, subprotocols=protocols, proxy=None) as page:
            return page.recv(timeout=60)

    try:
        for origin in ("https://elsewhere.example", "http://127.0.0.1:1", "null"):
            with pytest.raises(ConnectionClosedError, match="own page"):
                first_message(origin)
        assert first_message(url)
    finally:
        stop(server)
