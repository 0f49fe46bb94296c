"""A COLMAP model, with its photos and masks."""

from pathlib import Path

from splatapp.capture.colmap import model_files as colmap
from splatapp.capture.images.listing import images_folder, some_of
from splatapp.capture.images.masks import Mask, find_masks, mask_folder, unmatched_masks
from splatapp.capture.images.matching import Matches, match_photos
from splatapp.capture.model import Skipped
from splatapp.capture.posed import Posed
from splatapp.capture.sfm.record import read_record
from splatapp.capture.transforms.files import find_transforms
from splatapp.config.options import Config
from splatapp.core.errors import InputError

# A model of under this share of the photos is a fragment, unless it has so many that it may be a chosen part.
_FRAGMENT_SHARE, _FRAGMENT_PHOTOS = 0.2, 20


def read_colmap_capture(root: Path, model_folder: Path, config: Config) -> Posed:
    model = colmap.read_model(model_folder)
    names = [shot.name for shot in model.shots]
    folder = images_folder(root, config.images)
    matches = match_photos(folder or root, names)
    if folder is None and not matches.found:
        raise InputError(
            f"{root / 'images'}: no such folder.\nPut the model's photos there, give the folder that holds both "
            "images/ and sparse/, or name their folder with --set images=FOLDER."
        )
    matches.require_enough(names)
    record = read_record(root)
    reasons = record.left_out if record else {}
    skipped = tuple(Skipped(name, reasons.get(name, "not in the model")) for name in matches.unposed)
    warnings = [f"{root}: {text}" for text in record.warnings] if record else []
    warnings += _left_out_warnings([each for each in skipped if each.name in reasons])
    warnings += _share_warnings(model_folder, matches)
    notes = []
    if record or skipped:
        notes.append(f"{len(matches.found)} of {len(matches.found) + len(skipped)} photos registered.")
    if transforms := find_transforms(root):
        notes.append(f"The COLMAP model is used. To use {transforms.name} instead, give that file.")
    masks = find_masks(mask_folder(matches.folder), matches.found)
    if config.masks != "off" and not masks:
        warnings += unmatched_masks(matches.folder, matches.found)
    return Posed(
        kind="colmap",
        poses=model_folder,
        model=model,
        matches=matches,
        masks={name: Mask(path, config.masks == "empty") for name, path in masks.items()},
        skipped=skipped,
        warnings=tuple(warnings),
        notes=tuple(notes),
    )


def _left_out_warnings(left_out: list[Skipped]) -> list[str]:
    if not left_out:
        return []
    listed = some_of([f"{name} ({reason})" for name, reason in left_out])
    return [f"{len(left_out)} of the photos got no sound pose, and are left out: {listed}"]


def _share_warnings(model_folder: Path, matches: Matches) -> list[str]:
    posed, photos = len(matches.found), len(matches.found) + len(matches.unposed)
    summary = f"{matches.folder}: only {posed} of {photos} photos are registered in the model"
    if posed < min(_FRAGMENT_SHARE * photos, _FRAGMENT_PHOTOS):
        raise InputError(
            f"{summary}, so {model_folder} is a fragment.\nGive {matches.folder} alone to recover the poses again. "
            "If the fragment is what you want, move the other photos away."
        )
    return [f"{summary}, so it may cover just part of the scene."] if 2 * posed < photos else []
