"""Opens a capture of any kind: its posed views and seed points. A posed capture's pixels are not decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from splatapp.capture.colmap.reader import read_colmap_capture
from splatapp.capture.fingerprint import fingerprint
from splatapp.capture.model import Skipped
from splatapp.capture.posed import Posed
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.sfm.record import is_prepared
from splatapp.capture.source import ColmapSource, TransformsSource, identify
from splatapp.capture.transforms.reader import read_transforms_capture
from splatapp.capture.views import View, make_views
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, unreported

__all__ = ["Capture", "View", "file_errors_explained", "open_capture"]


@dataclass(frozen=True, eq=False)
class Capture:
    root: Path  # as it was given
    views: tuple[View, ...]  # sorted by name
    points: np.ndarray  # [P, 3] float64
    colors: np.ndarray  # [P, 3] uint8
    fingerprint: str
    warnings: tuple[str, ...]
    test_views: tuple[int, ...] = ()  # the capture's own split, if it has one
    notes: tuple[str, ...] = ()  # worth telling, though nothing is wrong
    skipped: tuple[Skipped, ...] = ()
    kind: str = "colmap"  # or transforms, photos or video
    poses: Path | None = None  # the model's folder, or the JSON file


def open_capture(
    path: Path, config: Config | None = None, progress: Progress = unreported, *, prepare: bool = True
) -> Capture:
    """Read the poses and the photos' headers. Anything missing or damaged is an InputError.

    Plain photos or a video get their poses from the cache. If it has none, they are recovered now, which takes
    minutes; without `prepare`, that is an InputError instead.
    """
    config = config or Config()
    with file_errors_explained(path):
        match identify(path, config):
            case ColmapSource(root, folder):
                posed = read_colmap_capture(root, folder, config)
            case TransformsSource(file):
                posed = read_transforms_capture(file, config)
            case footage:
                posed = _recovered(path, footage, config, progress, prepare)
        # Masks that are off still count in the fingerprint, so that runs with and without them can be compared.
        used = replace(posed, masks={}) if config.masks == "off" else posed
        views, warnings, notes = make_views(used, config.exif_rotation)
        model, matches = posed.model, posed.matches
        return Capture(
            root=path,
            views=views,
            points=model.points,
            colors=model.colors,
            fingerprint=fingerprint(model, matches.found, posed.masks),
            warnings=(*model.warnings, *matches.warnings, *posed.warnings, *warnings),
            test_views=tuple(number for number, view in enumerate(views) if view.name in posed.test_names),
            notes=(*posed.notes, *notes),
            skipped=(*(Skipped(name, "the photo is missing") for name in matches.missing), *posed.skipped),
            kind=posed.kind,
            poses=posed.poses,
        )


@contextmanager
def file_errors_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: {error.strerror or error}.\nCheck the path, its permissions and the free space."
        ) from None


def _recovered(given: Path, footage: Footage, config: Config, progress: Progress, prepare: bool) -> Posed:
    from splatapp.capture.sfm.prepare import cached_capture, prepare_capture  # loads FFmpeg

    folder = cached_capture(footage, config)
    if not is_prepared(folder):
        if not prepare:
            raise InputError(
                f"{given}: this has no poses yet, and the cache, {folder.parent}, holds none for it.\n"
                "`splat train` or `splat prepare` recovers them. If a run has done so, set SPLATAPP_CACHE to its cache."
            )
        prepare_capture(given, footage, folder, config, progress)
    posed = read_colmap_capture(folder, folder / "sparse" / "0", config.model_copy(update={"images": None}))
    return replace(
        posed,
        kind="video" if footage.is_video else "photos",
        skipped=(*posed.skipped, *footage.skipped),
        warnings=(*footage.warnings, *posed.warnings),
        notes=(*footage.notes, *posed.notes, f"The recovered poses are kept in {folder}."),
    )
