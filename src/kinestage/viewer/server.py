"""The server behind a page."""

import contextlib
import html
import io
import socket
from typing import Any

import viser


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
    # Any connected page could otherwise ask viser to open a tunnel to the scene from the internet.
    server.request_share_url = lambda verbose=True: None
    server.gui.configure_theme(show_logo=False, show_share_button=False)
    server.gui.main_panel.dock_right()
    # viser has no call that names the tab, but an empty image can run a line as it fails to load.
    server.gui.add_html(f'<img hidden src="data:," alt="{html.escape(title)}" onerror="document.title = this.alt">')
    return server, f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"


def stop(server: Any) -> None:
    """Stop a server, without its farewell."""
    with contextlib.redirect_stdout(io.StringIO()):
        server.stop()
