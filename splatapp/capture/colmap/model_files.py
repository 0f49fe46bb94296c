"""Finds the COLMAP model in a capture and reads it. Rigs and frames add nothing to the images' poses."""

from pathlib import Path

from splatapp.capture.colmap import binary as colmap_binary
from splatapp.capture.colmap import text as colmap_text
from splatapp.capture.images.listing import child_named, subfolders
from splatapp.capture.model import Model, collect_lenses, collect_shots, damaged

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


def read_model(folder: Path) -> Model:
    cameras, images, points3d = files = _model_files(folder)
    for path in files:
        _require(path)
    reader = colmap_binary if cameras.suffix.lower() == ".bin" else colmap_text
    lenses = collect_lenses(reader.read_cameras(cameras))
    if not lenses:
        raise damaged(cameras, "the file holds no cameras")
    shots = collect_shots(reader.read_images(images), lenses)
    if not shots:
        raise damaged(images, "the file holds no images")
    points, colors = reader.read_points(points3d)
    warnings = []
    if reader is colmap_text:
        for path, found in zip(files, (len(lenses), len(shots), len(points)), strict=True):
            warnings += colmap_text.check_stated_count(path, found)
        # COLMAP's recipe for known poses asks for an empty file, but a failed export leaves one too.
        if points3d.stat().st_size == 0:
            warnings.append(f"{points3d}: the file is empty. If it should hold points, export it again.")
    return Model(cameras, shots, points, colors, tuple(warnings))


def _model_files(folder: Path) -> list[Path]:
    """The more complete of the two formats; binary if they tie."""
    there = {child.name.lower(): child for child in folder.iterdir()}  # some exporters write points3d
    names = [[f"{stem}{suffix}" for stem in _STEMS] for suffix in (".bin", ".txt")]
    return max(([there.get(name.lower(), folder / name) for name in each] for each in names), key=_count_present)


def _count_present(files: list[Path]) -> int:
    return sum(path.is_file() for path in files)


def _count_images(folder: Path) -> int:
    _, images, _ = _model_files(folder)
    _require(images)
    reader = colmap_binary if images.suffix.lower() == ".bin" else colmap_text
    return sum(1 for _ in reader.read_images(images))


def _require(path: Path) -> None:
    if not path.is_file():
        raise damaged(path, "the file is missing; a model needs cameras, images and points3D in one format")
