"""A ScanNet++ scene, whose transforms file names photos and masks that are in folders beside its own."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splatapp.capture.colmap.model_files import holds_model, read_model
from splatapp.capture.images.listing import is_folder
from splatapp.capture.pose_formats import PoseFormat
from splatapp.capture.posed import PosedCapture
from splatapp.capture.reconstruction import Reconstruction
from splatapp.capture.transforms.reader import read_transforms_capture
from splatapp.config.options import Config

# The folders of each file's photos and masks.
_FOLDERS = {
    "transforms.json": ("resized_images", "resized_anon_masks"),
    "transforms_undistorted.json": ("resized_undistorted_images", "resized_undistorted_masks"),
}


def _recognises(file: Path) -> bool:
    folder = file.parent.resolve()
    is_named = file.name in _FOLDERS and folder.name == "nerfstudio" and file.is_file()
    return is_named and is_folder(folder.parent / _FOLDERS[file.name][0])


def find_scannetpp(root: Path) -> Path | None:
    folders = (root, root / "nerfstudio", root / "dslr" / "nerfstudio")
    return next(filter(_recognises, (folder / name for folder in folders for name in _FOLDERS)), None)


def read_scannetpp(root: Path, file: Path, config: Config) -> PosedCapture:
    dslr = file.parent.resolve().parent
    photos, masks = (dslr / name for name in _FOLDERS[file.name])
    posed = read_transforms_capture(root, file, config, photos, masks)
    if holds_model(model := dslr / "colmap") and not len(posed.reconstruction.points):
        posed = replace(posed, reconstruction=_with_points(posed.reconstruction, read_model(model)), sources=(model,))
    # The split is in the transforms file too, and the other masks are for the other photos.
    copies = [dslr / "train_test_lists.json", *(dslr / x for _, x in _FOLDERS.values() if x != masks.name)]
    return replace(posed, in_metres=True, sources=(*posed.sources, *copies))


SCANNETPP = PoseFormat(
    name="scannetpp",
    title="a ScanNet++ scene",
    find=find_scannetpp,
    read=read_scannetpp,
    accepts_file=_recognises,
    since=2,
)


def _with_points(ours: Reconstruction, model: Reconstruction) -> Reconstruction:
    """The transforms file has the model's cameras, with the world's axes exchanged."""
    theirs = {image.name: image.viewmat for image in model.images}
    moves = [np.linalg.solve(image.viewmat, theirs[image.name]) for image in ours.images if image.name in theirs]
    exchange = np.rint(moves[0]) if moves else np.eye(4)
    if not moves or not np.allclose(moves, exchange, atol=1e-3):
        return replace(ours, warnings=(f"{model.lens_file.parent}: its cameras differ, so its points are not used.",))
    return replace(ours, points=model.points @ exchange[:3, :3].T + exchange[:3, 3], colors=model.colors)
