"""The web server: the page's files, and a websocket for each tab."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from pydantic_core import to_json
from websockets.datastructures import Headers
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from splatapp.core.progress import Warn
from splatapp.viewer.server import access

_CLIENT = Path(__file__).parent.parent / "client"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".glsl": "text/plain"}
_POLICY = "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"
_SILENT = logging.Logger("splatapp.viewer", logging.CRITICAL + 1)  # websockets would log each dropped connection.
_PING_TIMEOUT_SECONDS = 90  # A tab's answer may be queued behind a large model on a slow link.
_MOST_REQUEST_BYTES = 1 << 18


class WebServer:
    """Runs `talk` on a thread of its own for each tab that connects."""

    def __init__(self, host: str, port: int, talk: Callable[[ServerConnection], None], warn: Warn) -> None:
        listener = access.listen(host, port)
        address, bound = listener.getsockname()[:2]
        self.url, self.is_private = access.url_of(host, address, bound), access.is_private(address)
        self._names, self._talk = access.own_names(host, address), talk
        # A request only ever looks up a name here, so it cannot reach another file.
        self._files = {f"/{x.relative_to(_CLIENT).as_posix()}": x for x in _CLIENT.rglob("*") if x.suffix in _TYPES}
        self._files["/"] = self._files.pop("/index.html")
        if port not in (0, bound):
            warn(f"port {port} is not free, so the viewer is on port {bound}.")
        if not self.is_private:
            warn(
                f"--host {host}: anyone who can reach port {bound} of this machine can use the viewer, with no "
                "password, and see and download the scene and its photos. An SSH tunnel is safer."
            )
        self._server = serve(
            self._handle,
            sock=listener,
            process_request=self._answer,
            compression=None,
            ping_timeout=_PING_TIMEOUT_SECONDS,
            close_timeout=0.5,
            max_size=_MOST_REQUEST_BYTES,
            logger=_SILENT,
        )
        # The tabs' threads inherit being daemons, so that a stalled connection cannot keep the program from ending.
        self._thread = threading.Thread(target=self._serve, daemon=True, name="splatapp viewer server")

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._server.shutdown()
        self._thread.join()

    def _serve(self) -> None:
        with suppress(OSError, ValueError):  # It was stopped before it began.
            self._server.serve_forever()

    def _handle(self, connection: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            self._talk(connection)

    def _answer(self, connection: ServerConnection, request: Request) -> Response | None:
        """The response to an HTTP request, or None to let a websocket open."""
        headers = request.headers
        if reason := access.refusal(headers.get_all("Host"), headers.get_all("Origin"), self._names):
            return connection.respond(HTTPStatus.FORBIDDEN, f"{reason}\n")
        if request.path.startswith("/?"):
            response = connection.respond(HTTPStatus.FOUND, "")
            response.headers["Location"] = "./"
            return response
        if (file := self._files.get(request.path)) is None:
            return connection.respond(HTTPStatus.NOT_FOUND, "The viewer has one page.\n")
        if request.path == "/" and "Upgrade" in headers:
            return None
        body = file.read_bytes()
        fields = {
            "Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8",
            "Content-Length": str(len(body)),
            "Content-Security-Policy": _POLICY,
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
            "Connection": "close",
        }
        return Response(HTTPStatus.OK, "OK", Headers(fields), body)


def message(header: dict[str, object], payload: bytes = b"") -> bytes:
    """What a tab is sent: the length of a JSON header in four bytes, the header, and any picture or array."""
    text = to_json(header, inf_nan_mode="null")
    return b"".join([len(text).to_bytes(4, "little"), text, payload])


def valid_unicode(text: str) -> str:
    """`text` with a question mark for each byte of a file name that is not Unicode, which JSON cannot hold."""
    return text.encode(errors="replace").decode()
