"""viser's server, with access checks and without its printing. All use of viser's private Python API is here."""

import asyncio
import functools
import gzip
import logging
import re
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from types import ModuleType
from typing import Any

import rich
import viser
import websockets.asyncio.server
from websockets.asyncio.server import ServerConnection, serve
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from splatapp.core.progress import Warn
from splatapp.experiments.pages import templates
from splatapp.viewer.server import access

_REPLACING = threading.RLock()
_SILENT = logging.Logger("splatapp.viewer", logging.CRITICAL)  # websockets would log each dropped connection.
_PING_TIMEOUT_SECONDS = 90  # A tab's answer may be queued behind a large model on a slow link.
_PAGE_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'",
    "Connection": "close",
}


class Server(viser.ViserServer):
    def __init__(self, host: str, port: int, warn: Warn) -> None:
        listener = access.listen(host, port)
        address, bound = listener.getsockname()[:2]
        self.url = access.url_of(host, address, bound)
        self._names = access.own_names(host, address)
        if port not in (0, bound):
            warn(f"port {port} is not free, so the viewer is on port {bound}.")
        if not access.is_private(address):
            warn(
                f"--host {host}: anyone who can reach port {bound} of this machine can use the viewer, with no "
                "password, and see and download the scene and its photos. An SSH tunnel is safer."
            )
        warnings.filterwarnings("ignore", "Queued a .* on a closed connection")  # A tab may close at any time.

        def guarded(handler: Any, *_: object, **options: Any) -> Any:
            options.update(process_request=self._answer, logger=_SILENT, ping_timeout=_PING_TIMEOUT_SECONDS)
            return serve(handler, sock=listener, close_timeout=0.5, **options)

        # viser has no way to be given a socket or a check on requests, or to leave out its banner.
        with _replaced(websockets.asyncio.server, "serve", guarded), _replaced(rich, "print", _print_nothing):
            super().__init__(host, bound, verbose=False)

    def _answer(self, connection: ServerConnection, request: Request) -> Response | None:
        """The response to an HTTP request, or None to let a websocket open.

        This replaces viser's handler, whose file lookup can reach any drive on Windows.
        """
        headers = request.headers
        if reason := access.refusal(headers.get_all("Host"), headers.get_all("Origin"), self._names):
            return connection.respond(HTTPStatus.FORBIDDEN, f"{reason}\n")
        if request.path.startswith("/?"):  # A query could make viser's page take scripts from another server.
            response = connection.respond(HTTPStatus.FOUND, "")
            response.headers["Location"] = "./"
            return response
        if request.path != "/":
            return connection.respond(HTTPStatus.NOT_FOUND, "The viewer has one page.\n")
        if "Upgrade" in headers:
            return None
        gzipped = "gzip" in "".join(headers.get_all("Accept-Encoding"))
        body = _page(gzipped)
        body_headers = {"Content-Length": str(len(body)), "Content-Encoding": "gzip" if gzipped else "identity"}
        return Response(HTTPStatus.OK, "OK", Headers(_PAGE_HEADERS | body_headers), body)

    def delivery(self, client: viser.ClientHandle) -> Future[None]:
        """A future that is done once the browser has received everything sent to it so far, or has disconnected."""

        async def wait() -> None:
            client.flush()
            while client._websock_connection.get_message_buffer().message_from_id:
                if client.client_id not in self.get_clients():
                    return
                await asyncio.sleep(0.002)
            if connection := self._websock_server._live_connections.get(client.client_id):
                await (await connection.ping())

        return asyncio.run_coroutine_threadsafe(wait(), self.get_event_loop())

    def request_share_url(self, verbose: bool = True) -> None:
        """Does nothing. Any client can ask for this, and viser would publish the viewer through a public relay."""

    def disconnect_share_url(self) -> None:
        """Does nothing, since the viewer is never shared."""

    def stop(self) -> None:
        with _replaced(rich, "print", _print_nothing):
            super().stop()


def uuid_of(control: viser.GuiButtonGroupHandle) -> str:
    """The id by which page.js sends values to `control`."""
    return control._impl.uuid


@contextmanager
def _replaced(module: ModuleType, name: str, replacement: object) -> Iterator[None]:
    """Replaces a function of `module` within the block. Servers that start or stop at the same time take turns."""
    with _REPLACING:
        original = getattr(module, name)
        setattr(module, name, replacement)
        try:
            yield
        finally:
            setattr(module, name, original)


def _print_nothing(*_: object, **__: object) -> None:
    pass


@functools.cache
def _page(gzipped: bool) -> bytes:
    if gzipped:
        return gzip.compress(_page(False), 1)
    page = (Path(viser.__file__).parent / "client" / "build" / "index.html").read_text(encoding="utf-8")
    start, _, end = re.sub("<title>.*?</title>", "<title>splatapp</title>", page, count=1).rpartition("</body>")
    return templates(__package__).get_template("page.html").render(viser_start=start, viser_end=end).encode()
