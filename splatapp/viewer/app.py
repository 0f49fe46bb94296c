"""The viewer: a server, and one thread that serves all of its tabs and sleeps while there is none."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from typing import Self

from splatapp.core.errors import SplatError
from splatapp.core.progress import Warn
from splatapp.viewer.server.viser_server import Server
from splatapp.viewer.sources.ranking import Ranking
from splatapp.viewer.sources.source import Source
from splatapp.viewer.stage import stage_for
from splatapp.viewer.tab import PHOTOS, Tab

_BUSY_SECONDS, _IDLE_SECONDS = 0.01, 0.25
_GOODBYE_SECONDS = 2.0


class Viewer:
    def __init__(self, source: Source, host: str, port: int, warn: Warn) -> None:
        self._source, self._warn, self._ranking = source, warn, Ranking(source)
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
        server.on_client_connect(self._count_tabs)
        server.on_client_disconnect(self._count_tabs)
        self._thread = threading.Thread(target=self._serve, daemon=True, name="splatapp viewer")
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        """Open tabs are left with the last state."""
        self._closing = True
        self.wake()
        self._thread.join()
        self.server.stop()

    async def _count_tabs(self, _: object) -> None:
        if not self.server.get_clients():  # nobody is left to resume it
            self._source.set_paused(False)
        self.wake()

    def _serve(self) -> None:
        with self._surviving():
            self._warm_up()
        pause: float | None = None
        while not self._closing:
            self._woken.wait(pause)
            self._woken.clear()
            pause = self._round()
        deadline = time.monotonic() + _GOODBYE_SECONDS
        while self._round() == _BUSY_SECONDS and time.monotonic() < deadline:
            time.sleep(_BUSY_SECONDS)
        wait([self.server.delivery(client) for client in self.server.get_clients().values()], _GOODBYE_SECONDS)

    def _warm_up(self) -> None:
        """While the browser loads the page."""
        if moment := self._source.newest:
            stage = stage_for(moment.model)
            moment.renderer.draw(stage.camera(stage.opening_pose(1.0).eye, 16, 16))

    def _round(self) -> float | None:
        """Returns how long to sleep if nothing wakes it."""
        clients, busy = self.server.get_clients(), False
        self._tabs = {number: tab for number, tab in self._tabs.items() if number in clients}
        if not clients:
            return None
        with self._surviving():
            self._source.refresh()
        for number, client in clients.items():
            with self._surviving(number):
                if number not in self._tabs:
                    self._tabs[number] = Tab(self.server, client, self._source, self.wake)
                busy |= self._tabs[number].update(self._ranking)
        if not (busy or self._closing) and any(tab.page == PHOTOS for tab in self._tabs.values()):
            with self._surviving():
                if self._ranking.advance():
                    return 0.0
        return _BUSY_SECONDS if busy else _IDLE_SECONDS

    @contextmanager
    def _surviving(self, number: int | None = None) -> Iterator[None]:
        """No failure ends the viewer. A fault is told once; a refusal of what a tab asked for, each time."""
        try:
            yield
        except Exception as error:
            known = isinstance(error, SplatError)
            words = str(error) if known else f"the viewer failed, and carries on: {type(error).__name__}: {error}"
            new = words not in self._reported
            self._reported.add(words)
            with suppress(Exception):
                if new:
                    self._warn(words)
                if (new or known) and number in self._tabs:
                    self._tabs[number].notify("That did not work", words)
