"""The viewer: a web server, and one thread that does the work of every open tab and sleeps while there are none."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError
from websockets.sync.server import ServerConnection

from splatapp.core.errors import SplatError
from splatapp.core.progress import Warn
from splatapp.runs.edits import first_fault
from splatapp.viewer.display.pictures import warm_up
from splatapp.viewer.edit_store import EditStore, Saving
from splatapp.viewer.server.calls import CALLS
from splatapp.viewer.server.web import WebServer, message, valid_unicode
from splatapp.viewer.sources.ranking import PhotoRanking
from splatapp.viewer.sources.source import Source
from splatapp.viewer.tab import Tab

_POLL_SECONDS, _CLOSING_SECONDS = 0.25, 3.0
_ABANDONED_SECONDS = 60.0  # A paused run goes on after this long without a tab, since nobody could resume it.
_MOST_VISITORS = 32  # whose unsaved edits are remembered


@dataclass(frozen=True)
class Editing:
    use_saved: bool = True
    allow_network: bool = False  # whether edits are saved even if the viewer is open to the network


class Viewer:
    """Serves `source` at `url` from its creation until `close`."""

    def __init__(self, source: Source, host: str, port: int, warn: Warn, editing: Editing = Editing()) -> None:
        self._source, self._warn, self._ranking = source, warn, PhotoRanking(source)
        self._server = WebServer(host, port, self._talk, warn)
        self.url = self._server.url
        self._file = source.edits_file if editing.use_saved else None
        self._trusting = self._server.is_private or editing.allow_network
        self._store_of = functools.lru_cache(_MOST_VISITORS)(self._new_store)
        self._reported: set[str] = set()
        self._tabs, self._tabs_changed = 0, threading.Condition()
        self._resuming: threading.Timer | None = None
        self._closes_at: float | None = None
        self._worker = ThreadPoolExecutor(1, "splatapp viewer")
        if source.newest:
            self._worker.submit(warm_up, source.newest)
        self._server.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def edits_note(self) -> str:
        """What to tell the user of the saved edits, if they change the model."""
        phrases = self._worker.submit(self._store, "").result().edits.in_words()
        return f"Using the edits in {self._file.path}: {', '.join(phrases)}." if self._file and phrases else ""

    def close(self) -> None:
        """Lets the open tabs fetch their last picture, and stops the server."""
        with self._tabs_changed:
            self._closes_at = time.monotonic() + _CLOSING_SECONDS
            self._tabs_changed.wait_for(lambda: not self._tabs, _CLOSING_SECONDS + 2 * _POLL_SECONDS)
            if self._resuming:
                self._resuming.cancel()
        self._server.stop()
        self._worker.shutdown()
        if self._trusting and self._file and self._store_of.cache_info().currsize and self._store("").unsaved:
            self._warn_once("the last edits are not saved. A tab that stays open has them for the next `splat view`.")

    def _store(self, tab: str) -> EditStore:
        """Trusted tabs share their edits. Others each have their own, so that no visitor spoils another's view."""
        return self._store_of("" if self._trusting else tab)

    def _new_store(self, _: str) -> EditStore:
        saving: Saving = "never"
        if self._file and self._trusting:
            saving = "automatic" if self._source.run else "on request"
        return EditStore(self._file, saving, self._warn_once)

    def _talk(self, connection: ServerConnection) -> None:
        """Answers a tab's calls in order, each after the news that it caused. A slow link holds up only its own tab."""
        tab = Tab(self._source, self._ranking, self._store)
        self._count_tabs(1)
        try:
            while self._closes_at is None or time.monotonic() < self._closes_at:
                request = None
                with suppress(TimeoutError):
                    request = connection.recv(_POLL_SECONDS)
                for reply in self._worker.submit(self._turn, tab, request).result():
                    connection.send(reply)
        finally:
            with suppress(RuntimeError):  # The viewer has closed.
                if tab.store:
                    self._worker.submit(tab.store.refresh, leaving=True).result()
            self._count_tabs(-1)

    def _turn(self, tab: Tab, request: str | bytes | None) -> list[bytes]:
        replies, closing = [], self._closes_at is not None
        if request is not None:
            try:
                answer, payload = tab.answer(CALLS.validate_json(request))
                replies.append(message({"answer": answer}, payload))
            except ValidationError as error:
                replies.append(message({"error": valid_unicode(first_fault(error))}))
            except SplatError as error:
                replies.append(message({"error": valid_unicode(str(error))}))
            except Exception as error:
                replies.append(message({"error": self._report(error)}))
        try:
            self._source.refresh()
        except Exception as error:
            self._report(error)
        try:
            if news := tab.news(closing=closing):
                replies.insert(0, message({"state": news}))
        except Exception as error:
            self._report(error)
        return replies

    def _count_tabs(self, change: int) -> None:
        with self._tabs_changed:
            self._tabs += change
            if self._resuming:
                self._resuming.cancel()
            if not self._tabs and self._closes_at is None:
                self._resuming = threading.Timer(_ABANDONED_SECONDS, self._source.set_paused, [False])
                self._resuming.daemon = True
                self._resuming.start()
            self._tabs_changed.notify_all()

    def _report(self, error: Exception) -> str:
        known = isinstance(error, SplatError)
        text = str(error) if known else f"the viewer failed, and carries on: {type(error).__name__}: {error}"
        self._warn_once(text)
        return valid_unicode(text)

    def _warn_once(self, text: str) -> None:
        if text not in self._reported:
            self._reported.add(text)
            with suppress(OSError):  # The terminal may be gone.
                self._warn(text)
