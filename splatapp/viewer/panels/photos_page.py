"""The panel's Photos page: the ranked list, the camera frusta, and the chosen photo beside its render."""

from collections.abc import Callable
from functools import partial

import numpy as np
import viser
from viser.transforms import SO3

from splatapp.core.model import Viewpoint
from splatapp.experiments.pages import jpeg_data_url
from splatapp.experiments.scoring.pictures import FULL_ERROR, as_image, error_image
from splatapp.export import ramps
from splatapp.viewer.display.space import RADIUS, ViewerSpace
from splatapp.viewer.panels.markup import render
from splatapp.viewer.panels.view_page import GO_TO
from splatapp.viewer.sources.photos import RunPhotos
from splatapp.viewer.sources.ranking import PhotoRanking
from splatapp.viewer.sources.source import Snapshot

_TRAINED, _HELD_OUT = (76, 141, 255), (255, 180, 84)  # These match the dots in page.css.
_PYRAMID = np.array([[0, 0, 0], [-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]], np.float32)
_EDGES = np.array([[0, 1], [0, 2], [0, 3], [0, 4], [1, 2], [2, 3], [3, 4], [4, 1]])
# The faces point outwards, so that a frustum takes no clicks while the user looks out of it.
_FACES = np.array([[0, 2, 1], [0, 3, 2], [0, 4, 3], [0, 1, 4], [1, 2, 3], [1, 3, 4]])
_LENGTH = 0.16 * RADIUS
_LONGEST_SIDE, _QUALITY = 2048, 92

_html = partial(render, "photos_page.html")


class PhotosPage:
    def __init__(
        self, client: viser.ClientHandle, comparison: viser.GuiHtmlHandle, command: Callable[[str], None]
    ) -> None:
        self._scene, self._comparison, self._command = client.scene, comparison, command
        self._go_to, self._summary, self._list = (client.gui.add_html("") for _ in range(3))
        self.chosen: int | None = None  # an index into the views
        self._order: list[int] = []
        self._frusta: list[viser.SceneNodeHandle] = []
        self._frusta_of: ViewerSpace | None = None
        self._listed: object = None
        self._compared: object = None

    def neighbour(self, offset: int) -> int | None:
        """The index of the photo that is `offset` rows below the chosen one, or of the first if none is chosen."""
        if self.chosen not in self._order:
            return self._order[0] if self._order else None
        return self._order[(self._order.index(self.chosen) + offset) % len(self._order)]

    def update(self, space: ViewerSpace, ranking: PhotoRanking, is_open: bool) -> None:
        views, scores = space.views, ranking.scores
        if not views:
            self._summary.content = _html("no_cameras")
            return
        self._go_to.content = _html("go_to", options=GO_TO)
        held_out = sum(view.held_out for view in views)
        self._summary.content = _html("summary", trained=len(views) - held_out, held_out=held_out, remark=ranking.note)
        if (listed := (space, scores, self.chosen)) != self._listed:
            self._listed = listed
            self._order = sorted(range(len(views)), key=lambda index: scores.get(views[index].name, np.inf))
            ordered = {index: views[index] for index in self._order}
            self._list.content = _html("photo_list", views=ordered, scores=scores, chosen=self.chosen)
        if is_open and self._frusta_of is not space:
            self._frusta_of, self._frusta = space, self._add_frusta(space)
        for node in self._frusta:
            node.visible = is_open

    def update_comparison(self, space: ViewerSpace, snapshot: Snapshot, photos: RunPhotos) -> None:
        if (compared := (self.chosen, snapshot)) == self._compared:
            return
        self._compared, content = compared, ""
        try:
            if self.chosen is not None:
                views = snapshot.model.views  # Training may have refined their poses since `space` was made.
                view = (views if len(views) == len(space.views) else space.views)[self.chosen]
                content = comparison_html(view, snapshot, photos)
        finally:
            self._comparison.content = content

    def _add_frusta(self, space: ViewerSpace) -> list[viser.SceneNodeHandle]:
        """Draws all the cameras with two scene nodes, because a capture may have thousands of photos."""
        cameras = [view.camera for view in space.views]
        positions = space.points(np.array([camera.position for camera in cameras]))
        rotations = np.array([space.rotation @ camera.viewmat[:3, :3].T for camera in cameras])
        sizes = np.array([[camera.width / camera.fx / 2, camera.height / camera.fy / 2, 1] for camera in cameras])
        sizes *= _LENGTH / np.linalg.norm(sizes, axis=1, keepdims=True)
        colors = np.array([_HELD_OUT if view.held_out else _TRAINED for view in space.views], np.uint8)
        corners = positions[:, None] + (_PYRAMID * sizes[:, None]) @ rotations.transpose(0, 2, 1)  # [V, 5, 3]
        lines = self._scene.add_line_segments(
            "/frusta",
            points=corners[:, _EDGES].reshape(-1, 2, 3),
            colors=((colors / 255) ** 2.2).repeat(2 * len(_EDGES), axis=0).reshape(-1, 2, 3),  # viser takes linear RGB.
            thickness=1.5,
            thickness_units="screen",
        )
        bodies = self._scene.add_batched_meshes_simple(
            "/cameras",
            vertices=_PYRAMID,
            faces=_FACES,
            batched_wxyzs=SO3.from_matrix(rotations).wxyz,
            batched_positions=positions,
            batched_scales=sizes,
            batched_colors=colors,
            opacity=0.25,
            lod="off",
            cast_shadow=False,
            receive_shadow=False,
        )
        bodies.on_click(lambda event: self._command(f"photo:{event.instance_index}"))
        return [lines, bodies]


def comparison_html(view: Viewpoint, snapshot: Snapshot, photos: RunPhotos) -> str:
    """The photo, the render and their error side by side. Without the photo, it is the render alone."""
    if pair := photos.pair(snapshot.renderer, view):
        error = (pair.masked_render - pair.target).square_().mean(0).sqrt_()
        images = {"Photo": as_image(pair.target), "Render": as_image(pair.render), "Error": error_image(error)}
        psnr, _ = pair.scores(snapshot.engine)
    else:
        images, psnr = {"Render": as_image(snapshot.renderer.draw(view.camera).color.clamp(0, 1))}, None
    pictures = {caption: jpeg_data_url(image, _LONGEST_SIDE, _QUALITY) for caption, image in images.items()}
    return _html("comparison", view=view, psnr=psnr, pictures=pictures, error_ramp=ramps.ERROR, full_error=FULL_ERROR)
