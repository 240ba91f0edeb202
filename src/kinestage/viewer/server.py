"""The server behind a page."""

import contextlib
import html
import io
import socket
from typing import Any
from urllib.parse import urlsplit

import viser

_LOCAL = ("127.0.0.1", "localhost", "::1")
_REFUSED = 1008  # a websocket's code for a breach of policy


def listen(host: str, port: int, title: str) -> tuple[Any, str]:
    """Return a server with an empty panel, and its URL."""
    if not host:
        raise ValueError("the host must not be empty; 127.0.0.1 is this machine alone, and 0.0.0.0 every network")
    try:  # viser would wait for ever on an address that it cannot take
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        socket.create_server((host, port), family=family).close()
    except (OSError, UnicodeError) as error:
        raise OSError(f"cannot listen on {host} port {port}: {error}. Choose another --host or --port.") from None
    with contextlib.redirect_stdout(io.StringIO()):
        server = viser.ViserServer(host, port, label=title, verbose=False)
    _admit_own_pages(server._websock_server, host)
    # Any connected page could otherwise ask viser to open a tunnel to the scene from the internet.
    server.request_share_url = lambda verbose=True: None
    server.gui.configure_theme(show_logo=False, show_share_button=False)
    server.gui.main_panel.dock_right()
    # viser has no call that names the tab, but an empty image can run a line as it fails to load.
    server.gui.add_html(f'<img hidden src="data:," alt="{html.escape(title)}" onerror="document.title = this.alt">')
    return server, f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"


def _admit_own_pages(sockets: Any, host: str) -> None:
    """Close the connections of other sites' pages, which a browser would let read and steer the scene."""

    async def check(client: Any) -> None:
        connection = sockets._live_connections[client.client_id]
        if origin := connection.request.headers.get("Origin"):
            page = urlsplit(origin)
            # A site can point its own name at this machine, so on loopback the name must be one of that.
            if page.netloc != connection.request.headers.get("Host") or (
                host in _LOCAL and page.hostname not in _LOCAL
            ):
                await connection.close(_REFUSED, "only the viewer's own page may connect")

    sockets.on_client_connect(check)


def stop(server: Any) -> None:
    """Stop a server, without its farewell."""
    with contextlib.redirect_stdout(io.StringIO()):
        server.stop()
