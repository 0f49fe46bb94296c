"""One browser tab. Each has its own camera, display settings and position on the timeline."""

from collections import deque
from collections.abc import Callable
from functools import partial

import viser

from splatapp.core.model import Model
from splatapp.viewer.display.canvas import Canvas
from splatapp.viewer.display.model import DisplayedModel
from splatapp.viewer.display.settings import BACKGROUNDS, DisplaySettings
from splatapp.viewer.display.space import ViewerSpace, viewer_space
from splatapp.viewer.panels.cleanup_page import CleanupPage
from splatapp.viewer.panels.markup import render, valid_unicode
from splatapp.viewer.panels.photos_page import PhotosPage
from splatapp.viewer.panels.timeline import Timeline
from splatapp.viewer.panels.view_page import OVERVIEW, UP_AXES, ViewPage
from splatapp.viewer.server.viser_server import Server, uuid_of
from splatapp.viewer.sources.ranking import PhotoRanking
from splatapp.viewer.sources.source import Source

VIEW, PHOTOS, CLEAN_UP = PAGES = ("View", "Photos", "Clean up")


class Tab:
    """viser's threads only queue commands. All else happens in `update`, on the viewer's thread."""

    def __init__(self, server: Server, client: viser.ClientHandle, source: Source, wake: Callable[[], None]) -> None:
        self._client, self._source, self._wake, gui = client, source, wake, client.gui
        self._commands: deque[str] = deque(maxlen=64)
        self._canvas = Canvas(server, client)
        self._space: ViewerSpace | None = None
        self._space_key: object = None
        self._displayed: DisplayedModel | None = None
        self.page = VIEW
        with client.atomic():
            channel = gui.add_button_group("Commands", [""], visible=False)
            gui.add_html(render("widgets.html", "command_channel", uuid=uuid_of(channel), title=source.title))
            comparison = gui.add_html("")
            self._timeline = Timeline(gui, source)
            pages = gui.add_tab_group()
            with pages.add_tab(VIEW):
                self._view = ViewPage(gui)
            with pages.add_tab(PHOTOS):
                self._photos = PhotosPage(client, comparison, self._queue_command)
            with pages.add_tab(CLEAN_UP):
                self._cleanup = CleanupPage(client, self._queue_command)

            # viser runs async callbacks in the order of the browser's messages, and before it handles a disconnect.
            @channel.on_click
            async def _(_: object) -> None:
                self._queue_command(channel.value)

            @client.camera.on_update
            async def _(_: object) -> None:
                wake()

    def notify(self, title: str, message: str) -> None:
        self._client.add_notification(title, valid_unicode(message), auto_close_seconds=15, color="orange")

    def update(self, ranking: PhotoRanking) -> bool:
        """Runs the queued commands, and updates the panel and the picture. Returns whether more is to come."""
        while self._commands and self._displayed:
            name, _, option = self._commands.popleft().partition(":")
            self._run_command(name, option, self._displayed)
        snapshot, newest = self._timeline.snapshot(), self._source.newest
        self._timeline.update(snapshot)
        if snapshot is None or newest is None:
            return False
        space = self._update_space(newest.model)
        self._view.update(snapshot.model, bool(space.views))
        chosen, cleanup = self._view.chosen, self._cleanup
        background = BACKGROUNDS[chosen["background"]]
        settings = DisplaySettings(
            chosen["mode"], background, cleanup.min_opacity.value, cleanup.min_view_degree.value, cleanup.crop()
        )
        if self._displayed is None or self._displayed != DisplayedModel(snapshot, settings, space):
            self._displayed = DisplayedModel(snapshot, settings, space)
        busy = self._canvas.update(self._displayed, chosen["drawing"])
        cleanup.update(self._displayed, self.page == CLEAN_UP)
        self._photos.update(space, ranking, self.page == PHOTOS)
        self._photos.update_comparison(space, snapshot, self._source.photos)
        return busy or bool(self._commands)

    def _queue_command(self, command: str) -> None:
        """Takes a command of the form "name:option" from viser's threads. An empty one only wakes the viewer."""
        if command.startswith("training:"):  # A pause is not queued, because the viewer may be busy.
            self._source.set_paused(command == "training:Pause")
        elif command.startswith("graphics:"):
            self._canvas.fast_browser = command == "graphics:hardware"
        elif command:
            self._commands.append(command)
        self._wake()

    def _run_command(self, name: str, option: str, displayed: DisplayedModel) -> None:
        """A client can send any text, so a command is only matched against known ones, and never used as a path."""
        space = displayed.space
        number = int(option) if option.isdecimal() and len(option) < 10 else None
        match name:
            case "tab" if option in PAGES:
                self.page = option
            case "go":
                self._canvas.camera_sync.go_to(space.overview_pose if option == OVERVIEW else space.opening_pose)
            case "step" if number is not None:
                self._timeline.move_to(number)
            case "photo":
                self._choose_photo(number, space)
            case "neighbour":
                self._choose_photo(self._photos.neighbour(-1 if option == "-1" else 1), space)
            case "close":
                self._photos.chosen = None
            case "download":
                self._cleanup.download(displayed, self._source.title, lambda message: self.notify("Download", message))
            case "screenshot":
                self._cleanup.screenshot(displayed, self._source.title, self._canvas.camera(space))
            case _:
                self._view.choose(name, option)

    def _choose_photo(self, index: int | None, space: ViewerSpace) -> None:
        if index is not None and index < len(space.views):
            self._photos.chosen = index
            self._canvas.camera_sync.go_to(partial(space.pose_at, space.views[index].camera))

    def _update_space(self, model: Model) -> ViewerSpace:
        """The viewer space is kept while the model trains, so that the camera does not jump."""
        up = None if model.views else UP_AXES[self._view.chosen["up"]]
        key = (up, model.origin, len(model.views), self._source.generation)
        if self._space is None or key != self._space_key:
            self._space_key, self._space, self._photos.chosen = key, viewer_space(model, up), None
            self._canvas.camera_sync.go_to(self._space.opening_pose)
        return self._space
