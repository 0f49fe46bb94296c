"""Describes a capture for `splat inspect`, without running SfM."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from splatapp.capture.capture import Capture, View, file_errors_explained, open_capture
from splatapp.capture.images.decode import Header, read_header
from splatapp.capture.images.masks import Mask
from splatapp.capture.images.orientation import oriented_size
from splatapp.capture.lens import LENS_MODELS, Lens
from splatapp.capture.pose_formats import pose_formats
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.sfm.prepare import cached_capture
from splatapp.capture.sfm.record import is_prepared
from splatapp.capture.source import identify
from splatapp.capture.video.frames import probe_video
from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.core.sides import missing_side


def open_as_it_is(path: Path, config: Config) -> Capture:
    """Open a capture without running SfM.

    Photos or a video with no cached poses give a placeholder, whose `poses` is None and whose cameras have only the
    right sizes. That is enough to plan a run.
    """
    with file_errors_explained(path):
        source = identify(path, config)
        if isinstance(source, Footage) and not is_prepared(cached_capture(source, config)):
            return _placeholder(path, source, config)
    return open_capture(path, config, prepare=False)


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
    if footage.is_video:
        video = probe_video(footage.path)
        count = video.frames_to_take(config.frames)
        headers = {str(number): Header(video.size, 1, False, False) for number in range(count)}
        notes.insert(0, f"{count} of the video's {video.frames:,} frames ({video.seconds:.0f} s) would be used.")
    else:
        headers = {name: read_header(footage.path / name) for name in footage.names}
    views = []
    for name, header in headers.items():
        width, height = oriented_size(header.size, 1 if config.exif_rotation == "ignore" else header.orientation)
        k: dict[str, Any] = {"fx": width, "fy": width, "cx": 0, "cy": 0, "width": width, "height": height}
        camera, lens = Camera(viewmat=np.eye(4), **k), Lens(model=LENS_MODELS[1], coefficients=(), **k)
        mask = Mask(footage.masks[name]) if name in footage.masks else None
        views.append(View(name, footage.path / name, camera, lens, has_alpha=header.has_alpha, mask=mask))
    points = np.zeros((0, 3))
    colors, warnings = points.astype(np.uint8), footage.warnings
    return Capture(path, tuple(views), points, colors, "", warnings, (), tuple(notes), footage.skipped, footage.kind)
