"""Fits each posed photo to its camera, by the photo's header alone."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from splatapp.capture.images.decode import Header, read_header
from splatapp.capture.images.listing import some_of
from splatapp.capture.images.masks import Mask, mask_orientation
from splatapp.capture.images.orientation import is_rescale, orientation_to_apply, turned_size
from splatapp.capture.lens import Lens
from splatapp.capture.posed import Posed
from splatapp.capture.undistort import PinholeFit, fit_pinhole
from splatapp.core.camera import Camera
from splatapp.core.errors import InputError

# Ordinary lenses lose a few percent of the photo to undistortion, which is not worth a warning.
_WARN_BELOW_KEPT = 0.8


@dataclass(frozen=True, eq=False)
class View:
    name: str
    path: Path
    camera: Camera  # undistorted, at the photo's full size, in the capture's coordinates
    lens: Lens  # what the photo was taken through, at the same size
    orientation: int = 1  # the EXIF turn that takes the stored pixels to the lens
    has_alpha: bool = False
    mask: Mask | None = None

    @property
    def planes(self) -> int:
        """The most bytes a pixel that it takes once loaded."""
        masked_empty = self.mask is not None and self.mask.empty
        return 3 + (self.has_alpha or masked_empty) + (self.mask is not None and not masked_empty)


def make_views(posed: Posed, exif_rotation: str) -> tuple[tuple[View, ...], list[str], list[str]]:
    """The views, warnings and notes."""
    views, unturned, linear = [], [], []
    fits: dict[Lens, PinholeFit] = {}
    for shot in posed.model.shots:
        if (path := posed.matches.found.get(shot.name)) is None:
            continue
        header = read_header(path)
        orientation, lens = _fitted(shot.lens, path, header, exif_rotation)
        if lens not in fits:
            fit = fit_pinhole(lens)
            if fit is None:
                raise InputError(
                    f"{posed.model.lens_file}: the {lens.model.name} distortion of {shot.name!r} is too extreme "
                    "to undo.\nRun COLMAP again with a simpler camera model, or one camera for all photos."
                )
            fits[lens] = fit
        k = fits[lens].pinhole
        camera = Camera(viewmat=shot.viewmat, fx=k.fx, fy=k.fy, cx=k.cx, cy=k.cy, width=k.width, height=k.height)
        if mask := posed.masks.get(shot.name):
            mask = replace(mask, orientation=mask_orientation(mask.path, (k.width, k.height), orientation))
        views.append(View(shot.name, path, camera, lens, orientation, header.has_alpha, mask))
        if header.orientation != orientation and turned_size(header.size, header.orientation) == header.size:
            unturned.append(shot.name)
        if header.linear:
            linear.append(shot.name)

    warnings = _cropping_warnings(posed.model.lens_file, [fits[view.lens] for view in views])
    if linear:
        warnings.append(
            f"{posed.matches.folder}: {len(linear)} photos ({some_of(linear)}) hold linear light, and are converted "
            "to sRGB. Export them as sRGB to keep the detail in their shadows."
        )
    return tuple(views), warnings, _notes(views, unturned if exif_rotation == "auto" else [])


def _fitted(lens: Lens, path: Path, header: Header, exif_rotation: str) -> tuple[int, Lens]:
    """How to turn the photo, and the lens at the size that it then has."""
    wanted = lens.width, lens.height
    orientation = orientation_to_apply(exif_rotation, header.orientation, header.size, wanted)
    width, height = turned_size(header.size, orientation)
    if is_rescale(wanted, (width, height)):
        return orientation, lens.resized(width, height)
    rotated = is_rescale(wanted, (height, width))
    fix = "Use the photos that the model was made from, at any scale."
    raise InputError(
        f"{path}: the photo is {width}x{height} but its camera is {lens.width}x{lens.height}, "
        f"so it seems to have been {'rotated' if rotated else 'cropped or stretched'}.\n"
        + ("Set exif_rotation to auto." if rotated and header.orientation >= 5 else fix)
    )


def _notes(views: list[View], unturned: list[str]) -> list[str]:
    notes = []
    if masks := [view.mask for view in views if view.mask]:
        meaning = "is empty space" if any(mask.empty for mask in masks) else "is ignored"
        notes.append(f"{len(masks)} of {len(views)} photos have a mask. What it covers {meaning}.")
    if turned := sum(view.orientation > 1 for view in views):
        notes.append(f"{turned} photos are turned as their EXIF says.")
    if unturned:
        notes.append(
            f"{len(unturned)} photos ({some_of(unturned)}) are used as stored, though their EXIF turns them. "
            "If the poses are of the turned photos, add --set exif_rotation=apply."
        )
    return notes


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
