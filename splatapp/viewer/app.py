"""The viewer: a web server, and one thread that updates every open browser tab and sleeps while there are none."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from typing import Self

from splatapp.core.errors import SplatError
from splatapp.core.progress import Warn
from splatapp.viewer.display.space import viewer_space
from splatapp.viewer.server.viser_server import Server
from splatapp.viewer.sources.ranking import PhotoRanking
from splatapp.viewer.sources.source import Source
from splatapp.viewer.tab import PHOTOS, Tab

_BUSY_SECONDS, _IDLE_SECONDS = 0.01, 0.25
_CLOSING_SECONDS = 2.0


class Viewer:
    """Serves `source` at `url` from its creation until `close`."""

    def __init__(self, source: Source, host: str, port: int, warn: Warn) -> None:
        self._source, self._warn, self._ranking = source, warn, PhotoRanking(source)
        self._tabs: dict[int, Tab] = {}
        self._reported: set[str] = set()
        self._woken, self._closing = threading.Event(), False
        self.server = server = Server(host, port, warn)
        self.url = server.url
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False, brand_color=(47, 111, 228))
        server.gui.main_panel.dock_right()
        server.gui.main_panel.set_width(320)
        server.scene.configure_environment_map(None)
        server.scene.configure_default_lights(cast_shadow=False)
        server.on_client_connect(self._on_tabs_changed)
        server.on_client_disconnect(self._on_tabs_changed)
        self._thread = threading.Thread(target=self._serve, daemon=True, name="splatapp viewer")
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        """Sends the open tabs their last update, and stops the server."""
        self._closing = True
        self.wake()
        self._thread.join()
        self.server.stop()

    async def _on_tabs_changed(self, _: object) -> None:
        if not self.server.get_clients():  # Nobody is left who could resume a paused run.
            self._source.set_paused(False)
        self.wake()

    def _serve(self) -> None:
        with self._reporting_errors():
            self._warm_up()
        sleep_seconds: float | None = None
        while not self._closing:
            self._woken.wait(sleep_seconds)
            self._woken.clear()
            sleep_seconds = self._update_tabs()
        deadline = time.monotonic() + _CLOSING_SECONDS
        while self._update_tabs() == _BUSY_SECONDS and time.monotonic() < deadline:
            time.sleep(_BUSY_SECONDS)
        wait([self.server.delivery(client) for client in self.server.get_clients().values()], _CLOSING_SECONDS)

    def _warm_up(self) -> None:
        """Draws a tiny frame, so that the kernels load while the browser loads the page."""
        if snapshot := self._source.newest:
            space = viewer_space(snapshot.model)
            snapshot.renderer.draw(space.camera(space.opening_pose(1.0).camera_pose, 16, 16))

    def _update_tabs(self) -> float | None:
        """Updates every tab once. Returns the seconds to sleep unless woken, or None to sleep until woken."""
        clients, busy = self.server.get_clients(), False
        self._tabs = {client_id: tab for client_id, tab in self._tabs.items() if client_id in clients}
        if not clients:
            return None
        with self._reporting_errors():
            self._source.refresh()
        for client_id, client in clients.items():
            with self._reporting_errors(client_id):
                if client_id not in self._tabs:
                    self._tabs[client_id] = Tab(self.server, client, self._source, self.wake)
                busy |= self._tabs[client_id].update(self._ranking)
        if not (busy or self._closing) and any(tab.page == PHOTOS for tab in self._tabs.values()):
            with self._reporting_errors():
                if self._ranking.advance():
                    return 0.0
        return _BUSY_SECONDS if busy else _IDLE_SECONDS

    @contextmanager
    def _reporting_errors(self, client_id: int | None = None) -> Iterator[None]:
        """Reports an error instead of ending the viewer.

        The terminal gets each message once. The tab `client_id` gets a SplatError every time, since it answers a click.
        """
        try:
            yield
        except Exception as error:
            known = isinstance(error, SplatError)
            message = str(error) if known else f"the viewer failed, and carries on: {type(error).__name__}: {error}"
            new = message not in self._reported
            self._reported.add(message)
            with suppress(Exception):
                if new:
                    self._warn(message)
                if (new or known) and client_id in self._tabs:
                    self._tabs[client_id].notify("That did not work", message)
