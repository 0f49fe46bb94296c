"""The corrections that make up each photo's look: what they start from, and what held-out photos get."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from splatapp.capture.images.listing import natural_order
from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.render.look import GAINS, LOOK_WIDTH, TONE, VIGNETTING
from splatapp.runs.manifest import ViewRecord
from splatapp.train.corrections.learnt import Correction, Corrections
from splatapp.train.scene import Scene

_PARTS = {"exposure": GAINS, "tone": TONE, "vignetting": VIGNETTING}
_SAME_ZOOM = 1.05  # SfM often gives each photo of one camera a focal length of its own
_RATE, _RATE_AFTER_EXIF = 0.1, 0.03
_TONE_RATE = 0.015  # A quicker curve takes on part of what is only a change of exposure.
_NEAREST = 4
_SIGNIFICANT = 8  # photos times the share of their variance that a prediction explains; chance gives about 1


def look_corrections(scene: Scene, config: Config) -> list[Correction]:
    """In the order of a look's columns."""
    cameras = camera_groups(scene.cameras)[list(scene.train_views)]

    def share_within_cameras(values: np.ndarray) -> None:
        for camera in np.unique(cameras):
            values[cameras == camera] = values[cameras == camera].mean(0)

    # From a good start, quick rates only let the gains drift against view-dependent colour.
    rate = _RATE_AFTER_EXIF if scene.log_exposures.any() else _RATE
    exposure = [Correction("exposure", 3, rate, per_photo=True), Correction("tone", 2, _TONE_RATE, per_photo=True)]
    per_photo = exposure if config.exposure else []
    return per_photo + ([Correction("vignetting", 2, 0.03, share_within_cameras)] if config.vignetting else [])


def start_from_exif(corrections: Corrections, scene: Scene, response: float) -> None:
    """`response` is the logarithm of a photo's gain for each unit of that of its exposure."""
    for view in scene.train_views:
        corrections.of("exposure", view)[:] = response * scene.log_exposures[view]


def camera_groups(cameras: Sequence[Camera]) -> np.ndarray:  # [V]
    """A number for each view, shared by those of one size and nearly one focal length."""
    keys = np.array([(min(k.width, k.height), max(k.width, k.height), k.fx) for k in cameras])
    order = np.lexsort(keys.T[::-1])
    before, after = keys[order[:-1]], keys[order[1:]]
    groups = np.zeros(len(cameras), np.int64)
    groups[order[1:]] = ((before[:, :2] != after[:, :2]).any(1) | (after[:, 2] > _SAME_ZOOM * before[:, 2])).cumsum()
    return groups


def _looks(corrections: Corrections, scene: Scene) -> np.ndarray | None:  # [V, LOOK_WIDTH]
    """Learnt for training photos, and predicted for the others without their pixels. None if the run has no looks."""
    if not corrections.learnt.keys() & _PARTS.keys():
        return None
    values, trained = np.zeros((len(scene.cameras), LOOK_WIDTH)), np.array(scene.train_views)
    for name in corrections.learnt.keys() & _PARTS.keys():
        values[:, _PARTS[name]] = corrections.values[:, corrections.columns[name]]
    cameras = camera_groups(scene.cameras)
    for view in scene.test_views:
        if len(alike := trained[cameras[trained] == cameras[view]]):
            values[view, VIGNETTING] = values[alike, VIGNETTING].mean(0)
    photos = [view for view in scene.train_views if scene.siblings[view][0] == view]  # by their first views
    if "exposure" in corrections.learnt and len(photos) > _NEAREST:
        firsts, per_photo = [scene.siblings[view][0] for view in scene.test_views], slice(VIGNETTING.start)
        values[list(scene.test_views), per_photo] = _predicted(values[:, per_photo], scene, photos)[firsts]
    return values


def _predicted(values: np.ndarray, scene: Scene, trained: list[int]) -> np.ndarray:  # [V, C] -> [V, C]
    """Each view's from its EXIF exposure, and the rest from the training photos next to it in time and in space.

    How far to trust those is fitted by predicting each training photo from the others.
    """
    exposures = scene.log_exposures[:, None]
    slopes = (exposures * values)[trained].sum(0) / max(float((exposures[trained] ** 2).sum()), 1e-6)
    predicted = exposures * slopes
    rest = values - predicted
    guesses = np.stack(
        [(rest[views] * weights[..., None]).sum(1) for views, weights in _neighbours(scene, np.array(trained))], axis=2
    )
    for column, wanted in enumerate(rest[trained].T):
        trust, error = nnls(guesses[trained, column], wanted)
        if len(trained) * (1 - error**2 / max(float((wanted**2).sum()), 1e-20)) > _SIGNIFICANT:
            predicted[:, column] += (guesses[:, column] * trust).sum(1)
    return predicted


def _neighbours(scene: Scene, trained: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """By name and by pose: for each view, the nearest training views [V, k] but itself, and their weights [V, k]."""
    views = np.arange(len(scene.cameras))
    places = np.argsort(sorted(views.tolist(), key=lambda view: natural_order(scene.name(view))))[:, None]
    poses = np.array([[*camera.position, *camera.viewmat[2, :3]] for camera in scene.cameras])
    found = []
    for points, count in ((places, 2), (poses, _NEAREST)):
        distances, rows = KDTree(points[trained]).query(points, count + 1)
        others = trained[rows] != views[:, None]
        weights = (others & (others.cumsum(1) <= count)) / (distances + 1e-6)
        found.append((trained[rows], weights / weights.sum(1, keepdims=True)))
    return found


def views_with_looks(corrections: Corrections, scene: Scene) -> list[ViewRecord]:
    if (values := _looks(corrections, scene)) is None:
        return scene.view_records
    return [
        x.model_copy(update={"look": tuple(look)}) for x, look in zip(scene.view_records, values.tolist(), strict=True)
    ]
