"""Opens a capture of any kind, giving its posed views and sparse points. A posed capture's pixels are not decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from splatapp.capture.colmap.reader import read_colmap_capture
from splatapp.capture.fingerprint import fingerprint
from splatapp.capture.images.depth_maps import find_depth_files
from splatapp.capture.pose_formats import FoundPoses, find_poses
from splatapp.capture.posed import PosedCapture
from splatapp.capture.reconstruction import Skipped
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.sfm.record import is_prepared
from splatapp.capture.source import identify
from splatapp.capture.views import View, make_views
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, unreported

__all__ = ["Capture", "View", "file_errors_explained", "open_capture"]


@dataclass(frozen=True, eq=False)
class Capture:
    """An opened capture, in its own coordinates."""

    root: Path  # the path as the user gave it
    views: tuple[View, ...]  # sorted by name
    points: np.ndarray  # [P, 3] float64
    colors: np.ndarray  # [P, 3] uint8
    fingerprint: str
    warnings: tuple[str, ...]
    test_views: tuple[int, ...] = ()  # the views that the capture itself holds out, if it has a split
    notes: tuple[str, ...] = ()  # facts to tell the user that are not problems
    skipped: tuple[Skipped, ...] = ()
    kind: str = "colmap"  # a pose format's name, or "photos" or "video" where the poses come from SfM
    poses: Path | None = None  # the file or folder that holds the poses
    in_metres: bool = False  # whether the poses are known to be


def open_capture(
    path: Path, config: Config | None = None, progress: Progress = unreported, *, prepare: bool = True
) -> Capture:
    """Read the poses and the photos' headers. Anything missing or damaged is an InputError.

    Plain photos or a video get their poses from the cache. If it has none, structure from motion (SfM) runs now, which
    takes minutes. With `prepare` false, that case is an InputError instead.
    """
    config = config or Config()
    with file_errors_explained(path):
        source = identify(path, config)
        if isinstance(source, Footage):
            kind, (poses, posed) = source.kind, _read_sfm_poses(path, source, config, progress, prepare)
        else:
            kind, poses, posed = source.format.name, source.path, _read_given_poses(path, source, config)
        # Masks that are off still count in the fingerprint, so that runs with and without them can be compared.
        used = replace(posed, masks={}) if config.masks == "off" else posed
        views, warnings, notes = make_views(used, config.exif_rotation)
        reconstruction, photos = posed.reconstruction, posed.photos
        return Capture(
            root=path,
            views=views,
            points=reconstruction.points,
            colors=reconstruction.colors,
            fingerprint=fingerprint(reconstruction, photos.found, posed.masks),
            warnings=(*reconstruction.warnings, *photos.warnings, *posed.warnings, *warnings),
            test_views=tuple(number for number, view in enumerate(views) if view.name in posed.test_names),
            notes=(*posed.notes, *notes),
            skipped=(*(Skipped(name, "the photo is missing") for name in photos.missing), *posed.skipped),
            kind=kind,
            poses=poses,
            in_metres=posed.in_metres,
        )


@contextmanager
def file_errors_explained(path: Path) -> Iterator[None]:
    """Turn an OSError into an InputError that names the file, or else `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: {error.strerror or error}.\nCheck the path, its permissions and the free space."
        ) from None


def _read_given_poses(given: Path, source: FoundPoses, config: Config) -> PosedCapture:
    """Read poses in their own format, and add a note for each pose file of another format in the same folder."""
    posed = source.format.read(source.root, source.path, config)
    others = [found for found in find_poses(given) if found.path != source.path]
    notes = [
        f"The poses come from {source.format.title}. "
        + (
            f"To use {other.path.name} instead, give that file."
            if other.format.accepts_file(other.path)
            else f"Those in {other.path} are not used."
        )
        for other in others
    ]
    return replace(posed, notes=(*posed.notes, *notes))


def _read_sfm_poses(
    given: Path, footage: Footage, config: Config, progress: Progress, prepare: bool
) -> tuple[Path, PosedCapture]:
    """The folder of the COLMAP model that the cache holds for this footage, and its contents."""
    from splatapp.capture.sfm.prepare import cached_capture, prepare_capture  # late, because it loads FFmpeg

    folder = cached_capture(footage, config)
    if not is_prepared(folder):
        if not prepare:
            raise InputError(
                f"{given}: this has no poses yet, and the cache, {folder.parent}, holds none for it.\n"
                "`splat train` or `splat prepare` recovers them. If a run has done so, set SPLATAPP_CACHE to its cache."
            )
        prepare_capture(given, footage, folder, config, progress)
    model_folder = folder / "sparse" / "0"
    posed = read_colmap_capture(folder, model_folder, config.model_copy(update={"images": None}))
    return model_folder, replace(
        posed,
        depths={} if footage.is_video else find_depth_files(footage.path, posed.photos.found),
        skipped=(*posed.skipped, *footage.skipped),
        warnings=(*footage.warnings, *posed.warnings),
        notes=(*footage.notes, *posed.notes, f"The recovered poses are kept in {folder}."),
    )
