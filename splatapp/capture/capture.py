"""Opens a capture of any kind, giving its posed views and sparse points."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from splatapp.capture.archives import unpacked
from splatapp.capture.choice import choose_source
from splatapp.capture.colmap.reader import read_colmap_capture
from splatapp.capture.facing import check_facing
from splatapp.capture.fingerprint import fingerprint
from splatapp.capture.images.depth_maps import find_depth_files
from splatapp.capture.posed import PosedCapture
from splatapp.capture.reconstruction import Skipped
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.sfm.record import is_prepared
from splatapp.capture.views import View, make_views
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.faces import photo_name
from splatapp.core.progress import Progress, Warn, unreported

__all__ = ["Capture", "View", "file_errors_explained", "open_capture"]


@dataclass(frozen=True, eq=False)
class Capture:
    """An opened capture, in its own coordinates."""

    root: Path  # the path as the user gave it
    views: tuple[View, ...]  # sorted by name, except that the faces of photos are sorted by their direction first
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
    is_recovered: bool = False  # whether the poses are from our own SfM


class UnposedError(InputError):
    def __init__(self, message: str, footage: Footage) -> None:
        super().__init__(message)
        self.footage = footage


def open_capture(
    path: Path,
    config: Config | None = None,
    progress: Progress = unreported,
    *,
    prepare: bool = True,
    warn_early: Warn = lambda _: None,
) -> Capture:
    """Read the poses and the photos' headers. Anything missing or damaged is an InputError.

    Plain photos or a video get their poses from the cache. If it has none, structure from motion (SfM) runs now, which
    takes minutes, so `warn_early` first hears the warnings that are known. With `prepare` false it is an UnposedError.
    """
    config = config or Config()
    with file_errors_explained(path):
        root = unpacked(path, progress)
        if isinstance(source := choose_source(root, config), Footage):
            poses, posed = _read_sfm_poses(root, source, config, progress, prepare, warn_early)
            kind, is_recovered = source.kind, True
        else:
            (found, posed), is_recovered = source, root.is_dir() and is_prepared(root)
            kind, poses = found.format.name, found.path
        # Masks that are off still count in the fingerprint, so that runs with and without them can be compared.
        views, warnings, notes = make_views(replace(posed, masks={}) if config.masks == "off" else posed, config)
        reconstruction, photos = posed.reconstruction, posed.photos
        if config.capture_rules > 1 and not is_recovered:
            warnings += check_facing(poses, views, reconstruction.points)
        return Capture(
            root=path,
            views=views,
            points=reconstruction.points,
            colors=reconstruction.colors,
            fingerprint=fingerprint(reconstruction, photos.found, posed.masks),
            warnings=(*reconstruction.warnings, *photos.warnings, *posed.warnings, *warnings),
            test_views=tuple(number for number, x in enumerate(views) if photo_name(x.name) in posed.test_names),
            notes=(*posed.notes, *notes, *[f"It is unpacked in {root}."] * (root != path)),
            skipped=(*(Skipped(name, "the photo is missing") for name in photos.missing), *posed.skipped),
            kind=kind,
            poses=poses,
            in_metres=posed.in_metres,
            is_recovered=is_recovered,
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


def _read_sfm_poses(
    given: Path, footage: Footage, config: Config, progress: Progress, prepare: bool, warn: Warn
) -> tuple[Path, PosedCapture]:
    """The folder of the COLMAP model that the cache holds for this footage, and its contents."""
    from splatapp.capture.sfm.prepare import cached_capture, prepare_capture  # late, because it loads FFmpeg

    folder = cached_capture(footage, config)
    if not is_prepared(folder):
        if not prepare:
            raise UnposedError(
                f"{given}: this has no poses yet, and the cache, {folder.parent}, holds none for it.\n"
                "`splat train` or `splat prepare` recovers them. If a run has, set SPLATAPP_CACHE to its cache.",
                footage,
            )
        for text in footage.warnings:
            warn(text)
        if config.init:
            warn(f"{config.init}: poses that are recovered now have new coordinates, so this is unlikely to fit them.")
        prepare_capture(given, footage, folder, config, progress, warn)
    model_folder = folder / "sparse" / "0"
    posed = read_colmap_capture(folder, model_folder, config.model_copy(update={"images": None}))
    return model_folder, replace(
        posed,
        depths={} if footage.is_video else find_depth_files(footage.path, posed.photos.found),
        skipped=(*posed.skipped, *footage.skipped),
        warnings=(*footage.warnings, *posed.warnings),
        notes=(*footage.notes, *posed.notes, f"The recovered poses are kept in {folder}."),
    )
