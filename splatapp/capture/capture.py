"""Opens a capture: its posed views and seed points. No pixels are decoded and torch is not imported."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splatapp.capture import colmap
from splatapp.capture.decode import photo_size, quiet_pillow
from splatapp.capture.fingerprint import fingerprint
from splatapp.capture.lens import Lens
from splatapp.capture.matching import match_photos
from splatapp.capture.model import Model, Shot
from splatapp.capture.undistort import PinholeFit, fit_pinhole
from splatapp.core.camera import Camera
from splatapp.core.config import Config
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, unreported

# Ordinary lenses lose a few percent of the photo to undistortion, which is not worth a warning.
_WARN_BELOW_KEPT = 0.8


@dataclass(frozen=True, eq=False)
class View:
    name: str
    path: Path
    camera: Camera  # undistorted, at the photo's full size, in the capture's coordinates
    lens: Lens  # what the stored pixels were taken through, at the same size


@dataclass(frozen=True, eq=False)
class Capture:
    root: Path
    views: tuple[View, ...]  # sorted by name
    points: np.ndarray  # [P, 3] float64
    colors: np.ndarray  # [P, 3] uint8
    fingerprint: str
    warnings: tuple[str, ...]
    test_views: tuple[int, ...] = ()  # the capture's own split, if it has one
    notes: tuple[str, ...] = ()  # worth telling, though nothing is wrong


def open_capture(
    path: Path, config: Config | None = None, progress: Progress = unreported, *, prepare: bool = True
) -> Capture:
    """Read the model and the photos' headers. Anything missing or damaged is an InputError."""
    try:
        model, photo_folder = _read_source(path)
        photos, photo_warnings = match_photos(photo_folder, [shot.name for shot in model.shots])
        with quiet_pillow():
            views, lens_warnings = _make_views(model, photos)
        warnings = (*model.warnings, *photo_warnings, *lens_warnings)
        return Capture(path, views, model.points, model.colors, fingerprint(model, photos), warnings)
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: {error.strerror or error}.\nCheck the path and its permissions."
        ) from None


def _read_source(root: Path) -> tuple[Model, Path]:
    """The model, and the folder that its photo names are relative to."""
    if not root.is_dir():
        cause = "this is a file, not a capture folder" if root.exists() else "no such folder"
        raise InputError(f"{root}: {cause}.\nGive the folder that holds images/ and sparse/.")
    model_folder = colmap.find_model(root)
    if model_folder is None:
        aside = " (transforms.json is not read)" if any(root.glob("transforms*.json")) else ""
        raise InputError(
            f"{root}: a COLMAP model is needed{aside}, and there is none in sparse/0, sparse, "
            "colmap/sparse/0 or the folder itself.\nPut the photos in images/ and make one there with: "
            "colmap automatic_reconstructor --workspace_path . --image_path images --dense 0"
        )
    model = colmap.read_model(model_folder)
    for photo_folder in (root / "images", root / "colmap" / "images"):
        if photo_folder.is_dir():
            return model, photo_folder
    raise InputError(
        f"{root / 'images'}: no such folder.\n"
        "Put the model's photos there, or give the folder that holds both images/ and sparse/."
    )


def _make_views(model: Model, photos: Mapping[str, Path]) -> tuple[tuple[View, ...], list[str]]:
    views = []
    fits: dict[Lens, PinholeFit] = {}
    for shot in model.shots:
        if shot.name not in photos:
            continue
        lens = _lens_at_photo_size(shot, photos[shot.name])
        if lens not in fits:
            fit = fit_pinhole(lens)
            if fit is None:
                raise InputError(
                    f"{model.lens_file}: the {lens.model.name} distortion of {shot.name!r} is too extreme "
                    "to undo.\nRun COLMAP again with a simpler camera model, or one camera for all photos."
                )
            fits[lens] = fit
        k = fits[lens].pinhole
        camera = Camera(viewmat=shot.viewmat, fx=k.fx, fy=k.fy, cx=k.cx, cy=k.cy, width=k.width, height=k.height)
        views.append(View(shot.name, photos[shot.name], camera, lens))
    return tuple(views), _cropping_warnings(model.lens_file, [fits[view.lens] for view in views])


def _lens_at_photo_size(shot: Shot, path: Path) -> Lens:
    lens, (width, height) = shot.lens, photo_size(path)
    if _is_rescale(lens, width, height):
        return lens.resized(width, height)
    cause = "rotated" if _is_rescale(lens, height, width) else "cropped or stretched"
    raise InputError(
        f"{path}: the photo is {width}x{height} but its camera is {lens.width}x{lens.height}, "
        f"so it seems to have been {cause}.\nUse the photos that the model was made from, at any scale."
    )


def _is_rescale(lens: Lens, width: int, height: int) -> bool:
    """Whether one factor gives both sides, each rounded up or down."""
    lowest = max((width - 1) / lens.width, (height - 1) / lens.height)
    highest = min((width + 1) / lens.width, (height + 1) / lens.height)
    return lowest < highest


def _cropping_warnings(lens_file: Path, fits: list[PinholeFit]) -> list[str]:
    cropped = [fit for fit in fits if fit.kept < _WARN_BELOW_KEPT]
    if not cropped:
        return []
    worst = min(cropped, key=lambda fit: fit.kept)
    k = worst.pinhole
    degrees = math.degrees(math.atan(k.cx / k.fx) + math.atan((k.width - k.cx) / k.fx))
    return [
        f"{lens_file}: undistorting {len(cropped)} wide-angle photos loses up to {1 - worst.kept:.0%} "
        f"of their area, at the edges, and leaves a view {degrees:.0f} degrees wide."
    ]
