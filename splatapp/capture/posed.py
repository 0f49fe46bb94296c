"""A reconstruction with the files of its photos and masks: what the reader of every pose format returns."""

from dataclasses import dataclass, field
from pathlib import Path

from splatapp.capture.images.depth_maps import DepthFile, find_depth_files
from splatapp.capture.images.masks import Mask, masks_of, unmatched_masks
from splatapp.capture.images.matching import PhotoFiles, match_photos
from splatapp.capture.reconstruction import Reconstruction, Skipped
from splatapp.config.options import Config


@dataclass(frozen=True, kw_only=True)
class PosedCapture:
    reconstruction: Reconstruction
    photos: PhotoFiles
    masks: dict[str, Mask]  # by the photo's name
    depths: dict[str, DepthFile] = field(default_factory=dict)  # likewise
    test_names: frozenset[str] = frozenset()  # the photos that the capture itself holds out
    skipped: tuple[Skipped, ...] = ()  # photos that are there but unused; `photos` lists the missing ones
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    in_metres: bool = False  # whether the poses are known to be
    border: float = 0.0  # of each photo's longer side: how much along its edges is not to be used
    sources: tuple[Path, ...] = ()  # what else was read, besides the poses' own file or folder


def with_photos(reconstruction: Reconstruction, folder: Path, config: Config) -> PosedCapture:
    """Find the photos in `folder`, and their masks in the usual places. Too few photos is an InputError."""
    names = [image.name for image in reconstruction.images]
    photos = match_photos(folder, names)
    photos.require_enough(names)
    return with_files(reconstruction, photos, config)


def with_files(reconstruction: Reconstruction, photos: PhotoFiles, config: Config) -> PosedCapture:
    folder = photos.folder
    masks = masks_of(folder, photos.found, config.capture_rules)
    return PosedCapture(
        reconstruction=reconstruction,
        photos=photos,
        masks={name: Mask(path, config.masks == "empty") for name, path in masks.items()},
        depths=find_depth_files(folder, photos.found),
        skipped=tuple(Skipped(name, "not in the model") for name in photos.unposed),
        warnings=() if masks or config.masks == "off" else tuple(unmatched_masks(folder, photos.found)),
    )
