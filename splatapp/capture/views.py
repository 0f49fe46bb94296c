"""Makes the views of each posed photo, by checking the photo's header against its camera."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from splatapp.capture.faces import Circle, Face, cut_faces
from splatapp.capture.images.cutouts import Cutout
from splatapp.capture.images.decode import Header, read_header
from splatapp.capture.images.depth_maps import DepthFile
from splatapp.capture.images.listing import some_of
from splatapp.capture.images.masks import Mask, fitted_mask
from splatapp.capture.images.optics import SAMPLES, find_circle, read_thumbnail, wraps_round
from splatapp.capture.images.orientation import is_rescale, is_two_to_one, orientation_to_apply, oriented_size
from splatapp.capture.lens import EQUIRECTANGULAR, Lens, Plane
from splatapp.capture.posed import PosedCapture
from splatapp.capture.undistort import PinholeFit, fit_pinhole
from splatapp.config.options import Config
from splatapp.core.camera import Camera, spread_over
from splatapp.core.errors import InputError
from splatapp.core.faces import FACE_NAMES, photo_name

# Ordinary lenses lose a few percent of the photo to undistortion, which is not worth a warning, or faces.
_LEAST_COVERAGE = 0.8


@dataclass(frozen=True, eq=False)
class View:
    """A photo on disk, or one face of it, with its camera and how to load it."""

    name: str
    path: Path
    camera: Camera  # undistorted, at the photo's full size, in the capture's coordinates
    lens: Lens  # the photo's distorting lens, at the same size
    orientation: int = 1  # the EXIF orientation to apply to the stored pixels so that they fit the lens
    has_alpha: bool = False
    mask: Mask | None = None
    depth: DepthFile | None = None
    cutout: Cutout | None = None  # of the subject, in a run that isolates it
    face: Face | None = None
    border: float = 0.0  # of the longer side: what is masked along the photo's edges
    use_profile: bool = True

    @property
    def planes(self) -> int:
        """The most bytes per pixel that the loaded photo takes: colour, and any alpha and mask."""
        if self.cutout:
            return 5
        masked_empty = self.mask is not None and self.mask.empty
        ignores = (self.mask and not masked_empty) or self.border or (self.face and not self.face.is_whole)
        return 3 + (self.has_alpha or masked_empty) + bool(ignores)

    def project(self, x: np.ndarray, y: np.ndarray) -> Plane:
        """The photo's pixels that the camera's rays (x, y, 1) come from."""
        return self.face.project(self.lens, x, y) if self.face else self.lens.project(x, y)


def make_views(posed: PosedCapture, config: Config) -> tuple[tuple[View, ...], list[str], list[str]]:
    """The views of the photos that were found, then warnings and notes about them."""
    photos, headers, is_current = [], {}, config.capture_rules > 1
    fit_of = cache(lambda lens: None if lens.model is EQUIRECTANGULAR else fit_pinhole(lens))
    for image in posed.reconstruction.images:
        if (path := posed.photos.found.get(image.name)) is None:
            continue
        headers[image.name] = header = read_header(path)
        orientation, lens = _fit_to_photo(image.lens, path, header, config.exif_rotation)
        if (fit := fit_of(lens)) is None and lens.model is not EQUIRECTANGULAR:
            raise InputError(
                f"{posed.reconstruction.lens_file}: the {lens.model.name} distortion of {image.name!r} is too "
                "extreme to undo.\nRun COLMAP again with a simpler camera model, or one camera for all photos."
            )
        camera, mask = _camera(image.viewmat, fit.pinhole if fit else lens), posed.masks.get(image.name)
        mask = mask and fitted_mask(mask, (lens.width, lens.height), orientation)
        view = View(image.name, path, camera, lens, orientation, header.has_alpha, mask, posed.depths.get(image.name))
        photos.append(replace(view, border=posed.border, use_profile=is_current))
    wide = [x for x in photos if (fit := fit_of(x.lens)) is None or (is_current and _is_wide(x.lens, fit))]
    views = with_faces(photos, _circles(wide), config.tripod)
    fits = [fit for view in views if not view.face and (fit := fit_of(view.lens))]
    warnings = _cropping_warnings(posed.reconstruction.lens_file, fits) + _warnings(
        posed.photos.folder, photos, headers
    )
    return views, warnings, _notes(photos, headers, config) + faces_notes(views, config.tripod)


def with_faces(photos: list[View], circles: dict[str, Circle | None], tripod: float) -> tuple[View, ...]:
    """Each photo in `circles` gives way to its faces. Like faces stay together, so that a stride meets every kind."""
    groups: dict[str, list[View]] = {name: [] for name in FACE_NAMES}
    cut = cache(cut_faces)
    for photo in photos:
        faces = cut(photo.lens, circles[photo.name], tripod) if photo.name in circles else []
        if not faces or faces[0][0].name != FACE_NAMES[0]:
            groups[FACE_NAMES[0]].append(photo)
            continue
        for face, pinhole in faces:
            camera = _camera(face.turn @ photo.camera.viewmat, pinhole)
            groups[face.name].append(replace(photo, name=f"{photo.name}/{face.name}", camera=camera, face=face))
    return tuple(view for group in groups.values() for view in group)


def faces_notes(views: tuple[View, ...], tripod: float) -> list[str]:
    notes = []
    for kind, is_sphere in (("panoramas", True), ("wide-angle photos", False)):
        if names := [x.name for x in views if x.face and (x.lens.model is EQUIRECTANGULAR) == is_sphere]:
            notes.append(f"{len(set(map(photo_name, names)))} {kind} are cut into {len(names)} pinhole views.")
    if tripod and not any(view.lens.model is EQUIRECTANGULAR for view in views):
        notes.append("`tripod` is for 360 photos, and changes nothing here. `common_mask` masks any photos.")
    return notes


def masks_notes(photos: list[View], are_empty: bool) -> list[str]:
    masked, meaning = sum(x.mask is not None for x in photos), "is empty space" if are_empty else "is ignored"
    return [f"{masked} of {len(photos)} photos have a mask. What it covers {meaning}."] * bool(masked)


def _camera(viewmat: np.ndarray, k: Lens) -> Camera:
    return Camera(viewmat=viewmat, fx=k.fx, fy=k.fy, cx=k.cx, cy=k.cy, width=k.width, height=k.height)


def _is_wide(lens: Lens, fit: PinholeFit) -> bool:
    return fit.coverage < _LEAST_COVERAGE and len(cut_faces(lens, None, 0)) > 1


def _circles(photos: list[View]) -> dict[str, Circle | None]:
    """By name. Photos of one size and folder are taken to be of one camera, whose circle does not move."""
    groups, circles = defaultdict(list), dict[str, Circle | None]()
    for photo in photos:
        groups[photo.lens.model, photo.lens.width, photo.lens.height, photo.path.parent].append(photo)
    for (model, *_), group in groups.items():
        samples = [] if model is EQUIRECTANGULAR else spread_over(group, SAMPLES)
        circle = find_circle([read_thumbnail(x.path, x.orientation) for x in samples]) if samples else None
        circles |= {photo.name: circle for photo in group}
    return circles


def _fit_to_photo(lens: Lens, path: Path, header: Header, exif_rotation: str) -> tuple[int, Lens]:
    """The EXIF orientation to apply to the photo, and the lens at the size that the photo then has."""
    wanted = lens.width, lens.height
    orientation = orientation_to_apply(exif_rotation, header.orientation, header.size, wanted)
    width, height = oriented_size(header.size, orientation)
    if is_rescale(wanted, (width, height)):
        return orientation, lens.resized(width, height)
    rotated = is_rescale(wanted, (height, width))
    fix = "Use the photos that the model was made from, at any scale."
    raise InputError(
        f"{path}: the photo is {width}x{height} but its camera is {lens.width}x{lens.height}, "
        f"so it seems to have been {'rotated' if rotated else 'cropped or stretched'}.\n"
        + ("Set exif_rotation to auto." if rotated and header.orientation >= 5 else fix)
    )


def _warnings(folder: Path, photos: list[View], headers: dict[str, Header]) -> list[str]:
    posed_flat = [x for x in photos if x.lens.model is not EQUIRECTANGULAR]
    shaped = [x for x in posed_flat if is_two_to_one((x.lens.width, x.lens.height)) and x.lens.height > 48]
    wrap = shaped and all(wraps_round(read_thumbnail(x.path, x.orientation)) for x in spread_over(shaped, 3))
    flat = [x.name for x in (shaped if wrap else [x for x in posed_flat if headers[x.name].panorama])]
    texts = {
        "hold linear light, and are converted to sRGB. Export them as sRGB to keep the detail in their shadows": [
            name for name, header in headers.items() if header.linear
        ],
        "have a damaged colour profile, and are taken to be sRGB": [
            name for name, header in headers.items() if header.profile == "damaged"
        ],
        "are panoramas, but were posed as flat photos. Give their folder alone to have them posed again": flat,
    }
    return [f"{folder}: {len(names)} photos ({some_of(names)}) {text}." for text, names in texts.items() if names]


def _notes(views: list[View], headers: dict[str, Header], config: Config) -> list[str]:
    notes = masks_notes(views, any(view.mask and view.mask.empty for view in views))
    if converted := sum(view.use_profile and headers[view.name].profile == "other" for view in views):
        notes.append(f"{converted} photos are converted from their colour profile to sRGB.")
    if rotated_count := sum(view.orientation > 1 for view in views):
        notes.append(f"{rotated_count} photos are turned as their EXIF says.")
    as_stored = [
        view.name
        for view, header in zip(views, headers.values(), strict=True)
        if header.orientation != view.orientation and oriented_size(header.size, header.orientation) == header.size
    ]
    if as_stored and config.exif_rotation == "auto":
        notes.append(
            f"{len(as_stored)} photos ({some_of(as_stored)}) are used as stored, though their EXIF turns them. "
            "If the poses are of the turned photos, add --set exif_rotation=apply."
        )
    return notes


def _cropping_warnings(lens_file: Path, fits: list[PinholeFit]) -> list[str]:
    cropped = [fit for fit in fits if fit.coverage < _LEAST_COVERAGE]
    if not cropped:
        return []
    worst = min(cropped, key=lambda fit: fit.coverage)
    k = worst.pinhole
    degrees = math.degrees(math.atan(k.cx / k.fx) + math.atan((k.width - k.cx) / k.fx))
    return [
        f"{lens_file}: undistorting {len(cropped)} wide-angle photos loses up to {1 - worst.coverage:.0%} "
        f"of their area, at the edges, and leaves a view {degrees:.0f} degrees wide."
    ]
