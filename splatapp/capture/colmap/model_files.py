"""Finds and reads a capture's COLMAP model. The rigs and frames files are not needed: each image has its own pose."""

import re
from pathlib import Path

import numpy as np

from splatapp.capture.colmap import binary, text
from splatapp.capture.colmap.records import collect_images, collect_lenses
from splatapp.capture.images.listing import child_named, subfolders
from splatapp.capture.reconstruction import Reconstruction, damaged

_STEMS = ("cameras", "images", "points3D")


def find_model(root: Path) -> Path | None:
    folders: list[Path] = []
    for parent in (root, root / "colmap"):
        if sparse := child_named(parent, "sparse"):
            folders += [*subfolders(sparse), sparse]
    return _largest(folders, root)


def find_model_elsewhere(root: Path) -> Path | None:
    """In InstantSplat's sparse_N/0, or in colmap/ itself."""
    numbered = [folder for folder in subfolders(root) if re.fullmatch(r"sparse_\d+", folder.name, re.IGNORECASE)]
    return _largest([folder / "0" for folder in numbered if holds_model(folder / "0")], child_named(root, "colmap"))


def holds_model(folder: Path) -> bool:
    return folder.is_dir() and _count_present(_model_files(folder)) > 1


def _largest(folders: list[Path], other: Path | None) -> Path | None:
    """The folder of the model with the most photos: COLMAP's first one is often a small fragment."""
    present = {folder: _count_present(_model_files(folder)) for folder in [*folders, other] if folder}
    # A lone images.txt is more likely someone's list of photos than a model.
    models = [folder for folder in present if present[folder] > 1]
    if len(models) > 1:
        return max(models, key=_count_images)
    return next(iter(models or [folder for folder in folders if present[folder]]), None)


def read_model(folder: Path, rules: int = 2) -> Reconstruction:
    """The points come from points3D.ply if the model has none of its own."""
    cameras, images, points3d = files = _model_files(folder)
    ply = next((x for x in folder.iterdir() if x.name.lower() == "points3d.ply" and rules > 1), None)
    for path in files[:2] if ply else files:
        _require(path)
    reader = binary if cameras.suffix.lower() == ".bin" else text
    lenses = collect_lenses(reader.read_cameras(cameras))
    if not lenses:
        raise damaged(cameras, "the file holds no cameras")
    registered = collect_images(reader.read_images(images), lenses)
    if not registered:
        raise damaged(images, "the file holds no images")
    has_own = not ply or (points3d.is_file() and points3d.stat().st_size > 0)
    points, colors = reader.read_points(points3d) if has_own else (np.zeros((0, 3)), np.zeros((0, 3), np.uint8))
    warnings = []
    if reader is text:
        for path, found in zip(files[: 2 + has_own], (len(lenses), len(registered), len(points)), strict=False):
            warnings += text.check_stated_count(path, found)
        # COLMAP's recipe for known poses asks for an empty file, but a failed export leaves one too.
        if not ply and points3d.stat().st_size == 0:
            warnings.append(f"{points3d}: the file is empty. If it should hold points, export it again.")
    if ply and not len(points):
        from splatapp.capture.point_cloud import read_ply_cloud  # late, because it loads torch

        cloud = read_ply_cloud(ply, warnings.append)
        points, colors = cloud.points, cloud.colors_or_grey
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
