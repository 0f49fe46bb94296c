"""Finds and reads a capture's COLMAP model. The rigs and frames files are not needed: each image has its own pose."""

from pathlib import Path

from splatapp.capture.colmap import binary, text
from splatapp.capture.colmap.records import collect_images, collect_lenses
from splatapp.capture.images.listing import child_named, subfolders
from splatapp.capture.reconstruction import Reconstruction, damaged

_STEMS = ("cameras", "images", "points3D")


def find_model(root: Path) -> Path | None:
    """The folder of the model with the most photos: COLMAP's first one is often a small fragment."""
    folders: list[Path] = []
    for parent in (root, root / "colmap"):
        if sparse := child_named(parent, "sparse"):
            folders += [*subfolders(sparse), sparse]
    present = {folder: _count_present(_model_files(folder)) for folder in [*folders, root]}
    # A lone images.txt is more likely someone's list of photos than a model.
    models = [folder for folder in present if present[folder] > 1]
    if len(models) > 1:
        return max(models, key=_count_images)
    return next(iter(models or [folder for folder in folders if present[folder]]), None)


def read_model(folder: Path) -> Reconstruction:
    cameras, images, points3d = files = _model_files(folder)
    for path in files:
        _require(path)
    reader = binary if cameras.suffix.lower() == ".bin" else text
    lenses = collect_lenses(reader.read_cameras(cameras))
    if not lenses:
        raise damaged(cameras, "the file holds no cameras")
    registered = collect_images(reader.read_images(images), lenses)
    if not registered:
        raise damaged(images, "the file holds no images")
    points, colors = reader.read_points(points3d)
    warnings = []
    if reader is text:
        for path, found in zip(files, (len(lenses), len(registered), len(points)), strict=True):
            warnings += text.check_stated_count(path, found)
        # COLMAP's recipe for known poses asks for an empty file, but a failed export leaves one too.
        if points3d.stat().st_size == 0:
            warnings.append(f"{points3d}: the file is empty. If it should hold points, export it again.")
    return Reconstruction(cameras, registered, points, colors, tuple(warnings))


def _model_files(folder: Path) -> list[Path]:
    """The paths of cameras, images and points3D: as .txt if more of those exist, and otherwise as .bin."""
    there = {child.name.lower(): child for child in folder.iterdir()}  # some exporters write points3d
    names = [[f"{stem}{suffix}" for stem in _STEMS] for suffix in (".bin", ".txt")]
    return max(([there.get(name.lower(), folder / name) for name in each] for each in names), key=_count_present)


def _count_present(files: list[Path]) -> int:
    return sum(path.is_file() for path in files)


def _count_images(folder: Path) -> int:
    _, images, _ = _model_files(folder)
    _require(images)
    reader = binary if images.suffix.lower() == ".bin" else text
    return sum(1 for _ in reader.read_images(images))


def _require(path: Path) -> None:
    if not path.is_file():
        raise damaged(path, "the file is missing; a model needs cameras, images and points3D in one format")
