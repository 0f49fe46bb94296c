"""Describes a capture for `splat inspect`, without running SfM."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from splatapp.capture.capture import Capture, UnposedError, View, file_errors_explained, open_capture
from splatapp.capture.images.decode import Header
from splatapp.capture.images.masks import fitted_mask
from splatapp.capture.images.orientation import Size, oriented_size
from splatapp.capture.lens import Lens
from splatapp.capture.pose_formats import pose_formats
from splatapp.capture.reconstruction import brown_lens, sphere_lens
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.sfm.lenses import fisheye_focal
from splatapp.capture.sfm.survey import Optics, survey_footage
from splatapp.capture.views import faces_notes, masks_notes, with_faces
from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.core.faces import photo_name
from splatapp.core.sides import missing_side


def open_as_it_is(path: Path, config: Config) -> Capture:
    """Open a capture without running SfM.

    Photos or a video with no cached poses give a placeholder, whose `poses` is None and whose cameras have only the
    right sizes. That is enough to plan a run.
    """
    try:
        return open_capture(path, config, prepare=False)
    except UnposedError as error:
        with file_errors_explained(path):
            return _placeholder(path, error.footage, config)


def describe_capture(capture: Capture) -> dict[str, Any]:
    """The report that `splat inspect --json` prints, without the split and the memory estimates."""
    views = capture.views
    sizes = Counter((view.camera.width, view.camera.height) for view in views)
    return {
        "kind": "capture",
        "format": capture.kind,
        "path": str(capture.root),
        "poses": capture.poses and str(capture.poses),
        "views": len(views),
        "photos": len({photo_name(view.name) for view in views}),
        "points": len(capture.points),
        "sizes": [{"width": width, "height": height, "views": n} for (width, height), n in sizes.most_common()],
        "cameras": dict(Counter(lens.model.name for lens in dict.fromkeys(view.lens for view in views)))
        if capture.poses
        else {},
        "missing_side": side.as_json() if capture.poses and (side := missing_side(views)) else None,
        "masks": sum(view.mask is not None for view in views),
        "transparent": sum(view.has_alpha for view in views),
        "skipped": [each._asdict() for each in capture.skipped],
        "warnings": list(capture.warnings),
        "notes": list(capture.notes),
        "fingerprint": capture.fingerprint or None,
    }


def format_title(kind: str) -> str:
    """What `splat inspect` prints for a capture's `kind`."""
    titles = {pose_format.name: pose_format.title for pose_format in pose_formats()}
    return (titles | {"photos": "plain photos", "video": "a video"})[kind]


def _placeholder(path: Path, footage: Footage, config: Config) -> Capture:
    notes = [*footage.notes, "It has no poses yet. `splat train` recovers them first; `splat prepare` does only that."]
    survey, photos, circles = survey_footage(footage, config), [], {}
    headers, optics = dict(survey.headers), dict(survey.optics)
    for folder, video in reversed(survey.videos.items()):
        names, whose = [f"{folder}/{number}" for number in range(survey.frames[folder])], folder or "the video"
        headers |= dict.fromkeys(names, Header(video.size, 1, False, False))
        optics |= dict.fromkeys(names, survey.optics[folder])
        notes.insert(0, f"{len(names)} of {whose}'s {video.frames:,} frames ({video.seconds:.0f} s) would be used.")
    for name, header in sorted(headers.items()):
        lens = _guessed_lens(oriented_size(header.size, header.orientation), optics[name])
        camera = Camera(viewmat=np.eye(4), fx=lens.fx, fy=lens.fy, cx=0, cy=0, width=lens.width, height=lens.height)
        mask = footage.masks.get(name, footage.common_mask)
        mask = mask and fitted_mask(mask, (lens.width, lens.height), header.orientation)
        photos.append(View(name, footage.path / name, camera, lens, has_alpha=header.has_alpha, mask=mask))
        if optics[name].kind != "ordinary":
            circles[name] = optics[name].circle
    views, points = with_faces(photos, circles, config.tripod), np.zeros((0, 3))
    colors, warnings = points.astype(np.uint8), (*footage.warnings, *survey.warnings)
    notes = faces_notes(views, config.tripod) + masks_notes(photos, config.masks == "empty") + notes
    return Capture(path, views, points, colors, "", warnings, (), tuple(notes), footage.skipped, footage.kind)


def _guessed_lens(size: Size, optics: Optics) -> Lens:
    if optics.kind == "360":
        return sphere_lens("", *size)
    focal = fisheye_focal(size, optics.circle and optics.circle.radius * size[0])
    return brown_lens("", size, [focal, focal, size[0] / 2, size[1] / 2], fisheye=optics.kind == "fisheye")
