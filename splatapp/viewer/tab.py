"""One browser tab. Each has its own camera, choices and place on the timeline."""

from collections import deque
from collections.abc import Callable
from functools import partial

import viser

from splatapp.core.model import Model
from splatapp.viewer.canvas import Canvas
from splatapp.viewer.looks import BACKGROUNDS, Look, Sight
from splatapp.viewer.panels import markup
from splatapp.viewer.panels.cleanup_page import CleanupPage
from splatapp.viewer.panels.photos_page import PhotosPage
from splatapp.viewer.panels.timeline import Timeline
from splatapp.viewer.panels.view_page import OVERVIEW, UPS, ViewPage
from splatapp.viewer.server.viser_server import Server, address_of
from splatapp.viewer.sources.ranking import Ranking
from splatapp.viewer.sources.source import Source
from splatapp.viewer.stage import Stage, stage_for

VIEW, PHOTOS, CLEAN_UP = PAGES = ("View", "Photos", "Clean up")


class Tab:
    """viser's threads only queue commands. All else happens in `update`, on the viewer's thread."""

    def __init__(self, server: Server, client: viser.ClientHandle, source: Source, wake: Callable[[], None]) -> None:
        self._client, self._source, self._wake, gui = client, source, wake, client.gui
        self._commands: deque[str] = deque(maxlen=64)
        self._canvas = Canvas(server, client)
        self._stage: Stage | None = None
        self._staged: object = None
        self._sight: Sight | None = None
        self.page = VIEW
        with client.atomic():
            channel = gui.add_button_group("Commands", [""], visible=False)
            gui.add_html(f'<i data-commands="{address_of(channel)}" data-title="{markup.text(source.title)}"></i>')
            strip = gui.add_html("")
            self._timeline = Timeline(gui, source)
            pages = gui.add_tab_group()
            with pages.add_tab(VIEW):
                self._view = ViewPage(gui)
            with pages.add_tab(PHOTOS):
                self._photos = PhotosPage(client, strip, self._command)
            with pages.add_tab(CLEAN_UP):
                self._cleanup = CleanupPage(client, self._command)

            # Coroutines run in the order of the browser's messages, and before its goodbye.
            @channel.on_click
            async def _(_: object) -> None:
                self._command(channel.value)

            @client.camera.on_update
            async def _(_: object) -> None:
                wake()

    def notify(self, title: str, words: str) -> None:
        self._client.add_notification(title, markup.plain(words), auto_close_seconds=15, color="orange")

    def update(self, ranking: Ranking) -> bool:
        """Returns whether there is more to do, even if nothing else changes."""
        while self._commands and self._sight:
            name, _, option = self._commands.popleft().partition(":")
            self._obey(name, option, self._sight)
        moment, newest = self._timeline.moment(), self._source.newest
        self._timeline.update(moment)
        if moment is None or newest is None:
            return False
        stage = self._set_stage(newest.model)
        self._view.update(moment.model, bool(stage.views))
        chosen, cleanup = self._view.chosen, self._cleanup
        background = BACKGROUNDS[chosen["background"]]
        look = Look(chosen["mode"], background, cleanup.opacity.value, cleanup.degree.value, cleanup.crop())
        if self._sight is None or self._sight != Sight(moment, look, stage):
            self._sight = Sight(moment, look, stage)
        busy = self._canvas.update(self._sight, chosen["drawing"])
        cleanup.update(self._sight, self.page == CLEAN_UP)
        self._photos.update(stage, ranking, self.page == PHOTOS)
        self._photos.compare(stage, moment, self._source.album)
        return busy or bool(self._commands)

    def _command(self, command: str) -> None:
        if command.startswith("training:"):  # at once, however busy the viewer is
            self._source.set_paused(command == "training:Pause")
        elif command.startswith("graphics:"):
            self._canvas.fast_browser = command == "graphics:hardware"
        elif command:
            self._commands.append(command)
        self._wake()

    def _obey(self, name: str, option: str, sight: Sight) -> None:
        """Commands are a client's words: each is looked up among the known ones, and none is ever a path."""
        stage = sight.stage
        number = int(option) if option.isdecimal() and len(option) < 10 else None
        match name:
            case "tab" if option in PAGES:
                self.page = option
            case "go":
                self._canvas.steering.go_to(stage.overview_pose if option == OVERVIEW else stage.opening_pose)
            case "step" if number is not None:
                self._timeline.move_to(number)
            case "photo":
                self._choose_photo(number, stage)
            case "neighbour":
                self._choose_photo(self._photos.neighbour(-1 if option == "-1" else 1), stage)
            case "close":
                self._photos.chosen = None
            case "download":
                self._cleanup.download(sight, self._source.title, lambda words: self.notify("Download", words))
            case "screenshot":
                self._cleanup.screenshot(sight, self._source.title, self._canvas.camera(stage))
            case _:
                self._view.choose(name, option)

    def _choose_photo(self, index: int | None, stage: Stage) -> None:
        if index is not None and index < len(stage.views):
            self._photos.chosen = index
            self._canvas.steering.go_to(partial(stage.pose_at, stage.views[index].camera))

    def _set_stage(self, model: Model) -> Stage:
        """It stays as the model grows, so that the camera is held."""
        up = None if model.views else UPS[self._view.chosen["up"]]
        staged = (up, model.origin, len(model.views), self._source.replacements)
        if self._stage is None or staged != self._staged:
            self._staged, self._stage, self._photos.chosen = staged, stage_for(model, up), None
            self._canvas.steering.go_to(self._stage.opening_pose)
        return self._stage
