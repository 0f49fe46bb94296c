"""The viewer of `splat train --viewer`."""

from pathlib import Path
from typing import Self

from splatapp.core.progress import Warn
from splatapp.core.requests import Requests
from splatapp.train.events import Event, Stepped
from splatapp.viewer.server import Server


class LiveViewer:
    """A `Listener` that shows a run as it trains."""

    def __init__(self, run: Path, requests: Requests, host: str, port: int, warn: Warn) -> None:
        self._server = Server(host, port, warn)
        self._server.gui.configure_theme(show_share_button=False)
        self._status = self._server.gui.add_text(run.name, "", disabled=True)
        self.url = self._server.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Stepped) and self._server.get_clients():
            self._status.value = f"step {event.step:,}"
