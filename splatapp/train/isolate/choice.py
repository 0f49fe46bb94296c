"""Turns the user's choice of subject, or the lack of one, into a first cloud of points on it."""

from collections.abc import Callable

import numpy as np

from splatapp.capture.capture import Capture
from splatapp.capture.marks import PhotoNames, rays_through, views_by_photo
from splatapp.config.subject import Choice
from splatapp.core.camera import locate, spread_over
from splatapp.core.errors import InputError
from splatapp.core.framing import around_focus
from splatapp.core.standing import Support, central_cluster, find_support, standing_clear
from splatapp.train.isolate.segmenter import Prompt
from splatapp.train.scene import Scene

_FEWEST_POINTS = 20
_NEARLY_BEST = 0.8  # of the best score: the largest reading of a click that scores this well is taken
Prompted = Callable[[int, Prompt], tuple[np.ndarray, np.ndarray]]  # of a view: logits [k, h, w] and scores [k]
HOW_TO_CHOOSE = "Say which thing is meant, with a pixel on it: --subject PHOTO:X,Y"


def chosen_prompt(choice: Choice, capture: Capture) -> tuple[int, Prompt]:
    """The view that the choice names, and the choice in its undistorted photo."""
    photos = views_by_photo(capture.views)
    name = PhotoNames(photos).only("subject", str(choice.photo))
    view, rays = rays_through("subject", photos[name], np.reshape(choice.numbers, (-1, 2)))
    k, number = view.camera, capture.views.index(view)
    places = ((rays * (k.fx, k.fy) + (k.cx, k.cy)) / (k.width, k.height)).clip(0, 1)
    return number, Prompt(places) if len(places) == 1 else Prompt(places[:0], places)


def first_points(
    scene: Scene, points: np.ndarray, choice: Choice | None, outliner: Prompted
) -> tuple[np.ndarray, Support | None]:  # [P, 3] -> [k, 3]
    """Those of the scene's `points` that are on the subject, and what it stands on."""
    cameras = spread_over(scene.cameras, 64)
    if choice and choice.photo is None:
        low, high = scene.coordinates.points(np.reshape(choice.numbers, (2, 3)))
        marked = points[((points >= low) & (points <= high)).all(1)]
    elif choice:
        marked = _under_prompt(scene, points, *chosen_prompt(choice, scene.capture), outliner)
    else:
        marked = points
    if len(marked) < _FEWEST_POINTS:
        raise InputError("subject: the photos show nothing solid there. Choose another place, or another photo.")

    if ball := around_focus(cameras):
        centre, radius = ball
    elif choice:
        centre, radius = np.median(marked, axis=0), 0.3 * float(np.median(scene.camera_distances(marked)))
    else:
        raise InputError(f"{scene.capture.root}: the photos are not aimed at one thing.\n{HOW_TO_CHOOSE}")
    centre = np.median(marked, axis=0) if choice else centre
    support = find_support(points, centre, radius, cameras)
    if choice and len(standing_clear(marked, support)) < _FEWEST_POINTS:  # a flat thing is its own support
        support = None
    subject = standing_clear(marked, support)
    subject = subject if choice and choice.photo is None else central_cluster(subject, centre, radius)
    if len(subject) < _FEWEST_POINTS:
        raise InputError(f"{scene.capture.root}: nothing stands out where the photos aim.\n{HOW_TO_CHOOSE}")
    return subject, support


def _under_prompt(scene: Scene, points: np.ndarray, view: int, prompt: Prompt, outliner: Prompted) -> np.ndarray:
    """The points within the prompted thing's outline that are not far behind its front."""
    (logits, scores), camera = outliner(view, prompt), scene.cameras[view]
    mask = logits[((logits > 0).sum((1, 2)) * (scores >= _NEARLY_BEST * scores.max())).argmax()] > 0
    pixels, depths, held = locate(camera.resized(*mask.shape[::-1]), points)
    held[held] = mask[tuple(pixels[held].astype(int).T[::-1])]
    if not held.any():
        return points[:0]
    front = np.quantile(depths[held], 0.2)
    width = np.sqrt(mask.mean() * camera.width * camera.height) / camera.fx * front
    return points[held & (depths < front + 1.2 * width)]
