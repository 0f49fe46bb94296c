"""Makes the subject's masks: stereo finds it, a model outlines it, and a hull makes the outlines agree."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage

from splatapp.capture.capture import Capture
from splatapp.capture.images.cutouts import Cutout
from splatapp.capture.images.listing import some_of
from splatapp.capture.images.loader import PhotoLoader, load_photos
from splatapp.config.subject import parse_subject
from splatapp.core.camera import spread_over, thumbnail_camera
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, Warn
from splatapp.simd.threads import thread_count
from splatapp.train.init.fusion import confirmed_maps, surface_points
from splatapp.train.init.stereo import DepthMap, Stereo
from splatapp.train.init.thumbnails import thumbnail
from splatapp.train.isolate.choice import HOW_TO_CHOOSE, chosen_prompt, first_points
from splatapp.train.isolate.hull import Hull, Witness, apart_from, carve, covered, silhouette
from splatapp.train.isolate.outlines import Outliner, cutout_of
from splatapp.train.isolate.segmenter import Segmenter
from splatapp.train.plan import Plan
from splatapp.train.scene import Scene
from splatapp.train.setup.coordinates import training_coordinates

_KEY_VIEWS, _STEREO_VIEWS, _ROUNDS = 24, 48, 3
_MASK_PIXELS, _SAMPLED_POINTS = 600_000, 50_000
_FINDING = "Finding the subject"
_FIRST_SPACING = 0.08  # of the first points' size: the gaps between them that a silhouette closes


def make_cutouts(capture: Capture, plan: Plan, device: torch.device, progress: Progress, warn: Warn) -> list[Cutout]:
    """One for each view. Held-out photos get one too, but have no say in what the subject is."""
    choice = parse_subject(plan.config.subject) if plan.config.subject else None
    if choice and choice.photo:
        chosen_prompt(choice, capture)  # a mistake is reported before the long part
    segmenter, load = Segmenter(plan.config.segmenter, device), PhotoLoader()
    full = tuple(view.camera for view in capture.views)
    coordinates = training_coordinates([full[view] for view in plan.train_views], capture.points)
    scene = Scene(capture, coordinates, full, plan.train_views, plan.test_views)
    cameras = [thumbnail_camera(camera, _MASK_PIXELS) for camera in scene.cameras]
    outliner = Outliner(segmenter, lambda view: load(capture.views[view], cameras[view]).color)

    progress(_FINDING, 0, 1)
    maps, points = _stereo(scene)
    known, support = first_points(scene, points, choice, outliner.prompted)
    hull, keys = Hull(known, _FIRST_SPACING * float(np.ptp(known, axis=0).max())), spread_over(list(maps), _KEY_VIEWS)
    for turn in range(_ROUNDS):
        witnesses, others = [], apart_from(hull, points, support)
        for view in keys:
            expected = ndimage.binary_fill_holes(silhouette(hull, cameras[view]))
            mask = outliner.outline(view, expected, expected & ~covered(hull, others, cameras[view])) > 0
            witnesses.append(Witness(cameras[view], mask, maps[view].inverse_depth))
            progress(_FINDING, turn * len(keys) + len(witnesses), _ROUNDS * len(keys))
        if not len((hull := carve(witnesses, known, support)).points):
            raise InputError(f"{capture.root}: the photos do not agree on a subject.\n{HOW_TO_CHOOSE}")

    cutouts, doubtful, others = [], [], apart_from(hull, points, support)
    for view, camera in enumerate(cameras):
        expected, in_front = silhouette(hull, camera), covered(hull, others, camera)
        logits = outliner.outline(view, expected, expected & ~in_front)
        outliner.forget(view)
        cutout, is_trusted = cutout_of(logits, expected, in_front)
        cutouts.append(cutout)
        doubtful += [] if is_trusted else [scene.name(view)]
        progress("Outlining the subject", view + 1, len(cameras))
    if doubtful:
        warn(f"in {len(doubtful)} photos ({some_of(doubtful)}) the subject is mostly hidden or not found, and ignored.")
    return cutouts


def _stereo(scene: Scene) -> tuple[dict[int, DepthMap], np.ndarray]:
    """Depth maps by view, and points [P, 3]: the capture's own, and those that the maps agree on."""
    known = scene.coordinates.points(scene.capture.points[:: 1 + len(scene.capture.points) // _SAMPLED_POINTS])
    stereo = Stereo(scene, known, _STEREO_VIEWS)
    views: Sequence[int] = stereo.needed
    small = [thumbnail_camera(scene.capture_cameras[view]) for view in views]
    photos = load_photos([scene.capture.views[view] for view in views], small, thread_count())
    thumbnails = dict(zip(views, map(thumbnail, photos, small), strict=True))
    planes = stereo.sweep(stereo.chosen, thumbnails)
    maps = confirmed_maps([stereo.depth_map(view, thumbnails[view], planes[view]) for view in stereo.chosen])
    return dict(zip(stereo.chosen, maps, strict=True)), np.concatenate([known, surface_points(maps)])
