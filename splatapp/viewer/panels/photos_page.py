"""The panel's page of photos, their frusta in the scene, and the comparison with the chosen one."""

from collections.abc import Callable

import numpy as np
import viser
from viser.transforms import SO3

from splatapp.viewer.panels import markup
from splatapp.viewer.panels.view_page import PLACES
from splatapp.viewer.sources.album import Album
from splatapp.viewer.sources.ranking import Ranking
from splatapp.viewer.sources.source import Moment
from splatapp.viewer.stage import RADIUS, Stage

_TRAINED, _HELD_OUT = (76, 141, 255), (255, 180, 84)  # as in page.css
_PYRAMID = np.array([[0, 0, 0], [-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]], np.float32)
_EDGES = np.array([[0, 1], [0, 2], [0, 3], [0, 4], [1, 2], [2, 3], [3, 4], [4, 1]])
# Facing outwards, so that a camera that one looks through takes no clicks.
_FACES = np.array([[0, 2, 1], [0, 3, 2], [0, 4, 3], [0, 1, 4], [1, 2, 3], [1, 3, 4]])
_LENGTH = 0.16 * RADIUS


class PhotosPage:
    def __init__(self, client: viser.ClientHandle, strip: viser.GuiHtmlHandle, command: Callable[[str], None]) -> None:
        self._scene, self._strip, self._command = client.scene, strip, command
        self._places, self._key, self._list = (client.gui.add_html("") for _ in range(3))
        self.chosen: int | None = None
        self._order: list[int] = []
        self._frusta: list[viser.SceneNodeHandle] = []
        self._frusta_of: Stage | None = None
        self._listed: object = None
        self._compared: object = None

    def neighbour(self, offset: int) -> int | None:
        """The photo that far down the list from the chosen one."""
        if self.chosen not in self._order:
            return self._order[0] if self._order else None
        return self._order[(self._order.index(self.chosen) + offset) % len(self._order)]

    def update(self, stage: Stage, ranking: Ranking, is_open: bool) -> None:
        views, scores = stage.views, ranking.scores
        if not views:
            self._key.content = markup.block(markup.note("There are no cameras here. A run's checkpoints have them."))
            return
        self._places.content = markup.block(markup.choice("go", PLACES))
        self._key.content = markup.block(markup.photo_key(views), markup.note(ranking.note))
        if (listed := (stage, scores, self.chosen)) != self._listed:
            self._listed = listed
            self._order = sorted(range(len(views)), key=lambda index: scores.get(views[index].name, np.inf))
            self._list.content = markup.photo_list({index: views[index] for index in self._order}, scores, self.chosen)
        if is_open and self._frusta_of is not stage:
            self._frusta_of, self._frusta = stage, self._add_frusta(stage)
        for node in self._frusta:
            node.visible = is_open

    def compare(self, stage: Stage, moment: Moment, album: Album) -> None:
        if (compared := (self.chosen, moment)) == self._compared:
            return
        self._compared, content = compared, ""
        try:
            if self.chosen is not None:
                views = moment.model.views  # training may have corrected their poses since the stage was set
                view = (views if len(views) == len(stage.views) else stage.views)[self.chosen]
                content = markup.strip(view, album.compare(moment.renderer, view))
        finally:
            self._strip.content = content

    def _add_frusta(self, stage: Stage) -> list[viser.SceneNodeHandle]:
        """Two nodes in all, since a capture may have thousands of photos."""
        cameras = [view.camera for view in stage.views]
        places = stage.points(np.array([camera.position for camera in cameras]))
        turns = np.array([stage.rotation @ camera.viewmat[:3, :3].T for camera in cameras])
        sizes = np.array([[camera.width / camera.fx / 2, camera.height / camera.fy / 2, 1] for camera in cameras])
        sizes *= _LENGTH / np.linalg.norm(sizes, axis=1, keepdims=True)
        colors = np.array([_HELD_OUT if view.held_out else _TRAINED for view in stage.views], np.uint8)
        corners = places[:, None] + (_PYRAMID * sizes[:, None]) @ turns.transpose(0, 2, 1)  # [V, 5, 3]
        lines = self._scene.add_line_segments(
            "/frusta",
            points=corners[:, _EDGES].reshape(-1, 2, 3),
            colors=((colors / 255) ** 2.2).repeat(2 * len(_EDGES), axis=0).reshape(-1, 2, 3),  # taken as linear
            thickness=1.5,
            thickness_units="screen",
        )
        bodies = self._scene.add_batched_meshes_simple(
            "/cameras",
            vertices=_PYRAMID,
            faces=_FACES,
            batched_wxyzs=SO3.from_matrix(turns).wxyz,
            batched_positions=places,
            batched_scales=sizes,
            batched_colors=colors,
            opacity=0.25,
            lod="off",
            cast_shadow=False,
            receive_shadow=False,
        )
        bodies.on_click(lambda event: self._command(f"photo:{event.instance_index}"))
        return [lines, bodies]
