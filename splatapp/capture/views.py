"""Makes a view of each posed photo, by checking the photo's header against its camera."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from splatapp.capture.images.cutouts import Cutout
from splatapp.capture.images.decode import Header, read_header
from splatapp.capture.images.depth_maps import DepthFile
from splatapp.capture.images.listing import some_of
from splatapp.capture.images.masks import Mask, mask_orientation
from splatapp.capture.images.orientation import is_rescale, orientation_to_apply, oriented_size
from splatapp.capture.lens import Lens
from splatapp.capture.posed import PosedCapture
from splatapp.capture.undistort import PinholeFit, fit_pinhole
from splatapp.core.camera import Camera
from splatapp.core.errors import InputError

# Ordinary lenses lose a few percent of the photo to undistortion, which is not worth a warning.
_WARN_BELOW_COVERAGE = 0.8


@dataclass(frozen=True, eq=False)
class View:
    """A photo on disk, with its camera and how to load it."""

    name: str
    path: Path
    camera: Camera  # undistorted, at the photo's full size, in the capture's coordinates
    lens: Lens  # the distorting lens, at the same size
    orientation: int = 1  # the EXIF orientation to apply to the stored pixels so that they fit the lens
    has_alpha: bool = False
    mask: Mask | None = None
    depth: DepthFile | None = None
    cutout: Cutout | None = None  # of the subject, in a run that isolates it

    @property
    def planes(self) -> int:
        """The most bytes per pixel that the loaded photo takes: colour, and any alpha and mask."""
        if self.cutout:
            return 5
        masked_empty = self.mask is not None and self.mask.empty
        return 3 + (self.has_alpha or masked_empty) + (self.mask is not None and not masked_empty)


def make_views(posed: PosedCapture, exif_rotation: str) -> tuple[tuple[View, ...], list[str], list[str]]:
    """The views of the photos that were found, then warnings and notes about them."""
    views, as_stored, linear = [], [], []
    fits: dict[Lens, PinholeFit] = {}
    for image in posed.reconstruction.images:
        if (path := posed.photos.found.get(image.name)) is None:
            continue
        header = read_header(path)
        orientation, lens = _fit_to_photo(image.lens, path, header, exif_rotation)
        if lens not in fits:
            fit = fit_pinhole(lens)
            if fit is None:
                raise InputError(
                    f"{posed.reconstruction.lens_file}: the {lens.model.name} distortion of {image.name!r} is too "
                    "extreme to undo.\nRun COLMAP again with a simpler camera model, or one camera for all photos."
                )
            fits[lens] = fit
        k = fits[lens].pinhole
        camera = Camera(viewmat=image.viewmat, fx=k.fx, fy=k.fy, cx=k.cx, cy=k.cy, width=k.width, height=k.height)
        if mask := posed.masks.get(image.name):
            mask = replace(mask, orientation=mask_orientation(mask.path, (k.width, k.height), orientation))
        depth = posed.depths.get(image.name)
        views.append(View(image.name, path, camera, lens, orientation, header.has_alpha, mask, depth))
        if header.orientation != orientation and oriented_size(header.size, header.orientation) == header.size:
            as_stored.append(image.name)
        if header.linear:
            linear.append(image.name)

    warnings = _cropping_warnings(posed.reconstruction.lens_file, [fits[view.lens] for view in views])
    if linear:
        warnings.append(
            f"{posed.photos.folder}: {len(linear)} photos ({some_of(linear)}) hold linear light, and are converted "
            "to sRGB. Export them as sRGB to keep the detail in their shadows."
        )
    return tuple(views), warnings, _notes(views, as_stored if exif_rotation == "auto" else [])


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


def _notes(views: list[View], as_stored: list[str]) -> list[str]:
    notes = []
    if masks := [view.mask for view in views if view.mask]:
        meaning = "is empty space" if any(mask.empty for mask in masks) else "is ignored"
        notes.append(f"{len(masks)} of {len(views)} photos have a mask. What it covers {meaning}.")
    if rotated_count := sum(view.orientation > 1 for view in views):
        notes.append(f"{rotated_count} photos are turned as their EXIF says.")
    if as_stored:
        notes.append(
            f"{len(as_stored)} photos ({some_of(as_stored)}) are used as stored, though their EXIF turns them. "
            "If the poses are of the turned photos, add --set exif_rotation=apply."
        )
    return notes


def _cropping_warnings(lens_file: Path, fits: list[PinholeFit]) -> list[str]:
    cropped = [fit for fit in fits if fit.coverage < _WARN_BELOW_COVERAGE]
    if not cropped:
        return []
    worst = min(cropped, key=lambda fit: fit.coverage)
    k = worst.pinhole
    degrees = math.degrees(math.atan(k.cx / k.fx) + math.atan((k.width - k.cx) / k.fx))
    return [
        f"{lens_file}: undistorting {len(cropped)} wide-angle photos loses up to {1 - worst.coverage:.0%} "
        f"of their area, at the edges, and leaves a view {degrees:.0f} degrees wide."
    ]
