"""viser's server, made safe and quiet. All that reaches into viser's insides is here."""

import asyncio
import functools
import gzip
import logging
import re
import threading
import warnings
from concurrent.futures import Future
from http import HTTPStatus
from pathlib import Path
from typing import Any
from unittest.mock import patch

import viser
import websockets.asyncio.server
from websockets.asyncio.server import ServerConnection
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from splatapp.core.progress import Warn
from splatapp.viewer.server import access

_PATCHING = threading.Lock()
_SILENT = logging.Logger("splatapp.viewer", logging.CRITICAL)  # a dropped connection is no news in a terminal
_SILENCE_SECONDS = 90  # before a tab counts as gone. Its answer may be queued behind a large model on a slow link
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
        warnings.filterwarnings("ignore", "Queued a .* on a closed connection")  # a tab may go at any moment
        serve = websockets.asyncio.server.serve

        def guarded(handler: Any, *_: object, **options: Any) -> Any:
            options.update(process_request=self._answer, logger=_SILENT, ping_timeout=_SILENCE_SECONDS)
            return serve(handler, sock=listener, close_timeout=0.5, **options)

        # viser has no way to be given a socket or a check on requests, or to leave out its banner.
        with _PATCHING, patch("websockets.asyncio.server.serve", guarded), patch("rich.print"):
            super().__init__(host, bound, verbose=False)

    def _answer(self, connection: ServerConnection, request: Request) -> Response | None:
        """None lets a websocket open. No file is looked up: viser's own lookup reaches any drive on Windows."""
        headers = request.headers
        if reason := access.refusal(headers.get_all("Host"), headers.get_all("Origin"), self._names):
            return connection.respond(HTTPStatus.FORBIDDEN, f"{reason}\n")
        if request.path.startswith("/?"):  # with a query, viser's page takes scripts from wherever the link says
            response = connection.respond(HTTPStatus.FOUND, "")
            response.headers["Location"] = "./"
            return response
        if request.path != "/":
            return connection.respond(HTTPStatus.NOT_FOUND, "The viewer has one page.\n")
        if "Upgrade" in headers:
            return None
        packed = "gzip" in "".join(headers.get_all("Accept-Encoding"))
        body = _page(packed)
        described = {"Content-Length": str(len(body)), "Content-Encoding": "gzip" if packed else "identity"}
        return Response(HTTPStatus.OK, "OK", Headers(_PAGE_HEADERS | described), body)

    def delivery(self, client: viser.ClientHandle) -> Future[None]:
        """Done once the browser has received all that was sent to it so far, or has gone."""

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
        """Any client can ask for this, which would publish the viewer through a public relay."""

    def disconnect_share_url(self) -> None:
        pass

    def stop(self) -> None:
        with _PATCHING, patch("rich.print"):
            super().stop()


def address_of(control: viser.GuiButtonGroupHandle) -> str:
    """What page.js sends its commands to."""
    return control._impl.uuid


@functools.cache
def _page(packed: bool) -> bytes:
    if packed:
        return gzip.compress(_page(False), 1)
    page = (Path(viser.__file__).parent / "client" / "build" / "index.html").read_text(encoding="utf-8")
    style, script = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    start, _, end = re.sub("<title>.*?</title>", "<title>splatapp</title>", page, count=1).rpartition("</body>")
    return f"{start}<style>{style}</style><script>{script}</script></body>{end}".encode()
