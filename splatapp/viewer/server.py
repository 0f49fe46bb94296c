"""viser's server, made safe and quiet. All that reaches into viser's insides is here."""

import logging
import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

import viser
import websockets.asyncio.server
from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

from splatapp.core.progress import Warn
from splatapp.viewer import access

_PATCHING = threading.Lock()
_SILENT = logging.Logger("splatapp.viewer", logging.CRITICAL)  # a dropped connection is no news in a terminal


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
        serve = websockets.asyncio.server.serve

        def guarded(handler: Any, *_: object, process_request: Callable[..., Any], **options: Any) -> Any:
            def answer(connection: ServerConnection, request: Request) -> Response | None:
                return self._refuse(connection, request) or process_request(connection, request)

            return serve(handler, sock=listener, process_request=answer, logger=_SILENT, **options)

        # viser has no way to be given a socket or a check on requests, or to leave out its banner.
        with _PATCHING, patch("websockets.asyncio.server.serve", guarded), patch("rich.print"):
            super().__init__(host, bound, verbose=False)

    def _refuse(self, connection: ServerConnection, request: Request) -> Response | None:
        if reason := access.refusal(request.headers.get_all("Host"), request.headers.get_all("Origin"), self._names):
            return connection.respond(HTTPStatus.FORBIDDEN, f"{reason}\n")
        if request.path.partition("?")[0] != "/":  # viser would look for a file, on Windows on any drive
            return connection.respond(HTTPStatus.NOT_FOUND, "The viewer has one page.\n")
        return None

    def request_share_url(self, verbose: bool = True) -> None:
        """Any client can ask for this, which would publish the viewer through a public relay."""

    def disconnect_share_url(self) -> None:
        pass

    def stop(self) -> None:
        with _PATCHING, patch("rich.print"):
            super().stop()
