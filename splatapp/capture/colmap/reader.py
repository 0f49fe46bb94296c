"""The COLMAP pose format: a model with its photos and masks."""

import re
from dataclasses import replace
from pathlib import Path

from splatapp.capture.colmap.model_files import find_model, find_model_elsewhere, read_model
from splatapp.capture.images.companions import companions_by_name
from splatapp.capture.images.listing import images_folder, is_file, some_of, subfolders
from splatapp.capture.images.matching import PhotoFiles, UnusablePosesError, match_photos
from splatapp.capture.pose_formats import PoseFormat
from splatapp.capture.posed import PosedCapture, with_photos
from splatapp.capture.reconstruction import Reconstruction, Skipped
from splatapp.capture.sfm.record import read_record
from splatapp.config.options import Config
from splatapp.core.errors import InputError

# A model with under this share of the photos is a fragment, unless it has so many that it may be a deliberate subset.
_FRAGMENT_SHARE, _FRAGMENT_PHOTOS = 0.2, 20


def read_colmap_capture(root: Path, model_folder: Path, config: Config) -> PosedCapture:
    reconstruction = read_model(model_folder, config.capture_rules)
    posed = with_photos(reconstruction, _photo_folder(root, model_folder, reconstruction, config), config)
    # A capture that `splat prepare` wrote records why each photo without a pose was left out.
    record = read_record(root)
    reasons = record.left_out if record else {}
    skipped = tuple(Skipped(name, reasons.get(name, reason)) for name, reason in posed.skipped)
    warnings = list(record.warnings) if record else []
    warnings += _left_out_warnings([each for each in skipped if each.name in reasons])
    warnings += _share_warnings(model_folder, posed.photos)
    registered = len(posed.photos.found)
    notes = (f"{registered} of {registered + len(skipped)} photos registered.",) if record or skipped else ()
    return replace(posed, skipped=skipped, warnings=(*warnings, *posed.warnings), notes=notes)


COLMAP = PoseFormat(
    name="colmap", title="a COLMAP model", find=find_model, read=read_colmap_capture, needs_images_folder=True
)


COLMAP_ELSEWHERE = replace(COLMAP, find=find_model_elsewhere, since=2)


def _photo_folder(root: Path, model_folder: Path, reconstruction: Reconstruction, config: Config) -> Path:
    """The usual one. Failing that, the one that COLMAP's project names, or the only one that has the photos."""
    names = [image.name for image in reconstruction.images]
    usual = images_folder(root, config.images)
    if usual and (config.images or is_file(usual / names[0]) or match_photos(usual, names).found):
        return usual
    if not usual and match_photos(root, names).found:
        return root
    project = model_folder / "project.ini"
    stated = (
        re.search(r"^image_path=(.+?)\s*$", project.read_text("utf-8", "replace"), re.M) if is_file(project) else None
    )
    named = [root / stated[1].replace("\\", "/")] if stated else []
    above = [
        images_folder(parent, None) for parent in root.resolve().parents[:2] if model_folder.resolve() == root.resolve()
    ]
    beside = [x for x in subfolders(root) if not companions_by_name([names[0], f"{x.name}/{names[0]}"])]
    for candidates in (named, above, [x for x in beside if not x.name.startswith("images")] if usual else beside):
        holding = [x for x in candidates if x and 2 * sum(is_file(x / name) for name in names) >= len(names)]
        if len(holding) == 1:
            return holding[0]
    if usual:
        return usual
    raise UnusablePosesError(
        f"{root / 'images'}: no such folder.\nPut the model's photos there, give the folder that holds both "
        "images/ and sparse/, or name their folder with --set images=FOLDER."
    )


def _left_out_warnings(left_out: list[Skipped]) -> list[str]:
    if not left_out:
        return []
    listed = some_of([f"{name} ({reason})" for name, reason in left_out])
    return [f"{len(left_out)} of the photos got no reliable pose, and are left out: {listed}"]


def _share_warnings(model_folder: Path, files: PhotoFiles) -> list[str]:
    """Warn if under half of the photos are in the model, and refuse a model that is only a fragment."""
    posed, photos = len(files.found), len(files.found) + len(files.unposed)
    if posed < min(_FRAGMENT_SHARE * photos, _FRAGMENT_PHOTOS):
        raise InputError(
            f"{files.share}, so {model_folder} is a fragment.\nGive {files.folder} alone to recover the poses again. "
            "If the fragment is what you want, move the other photos away."
        )
    return files.share_warnings
