"""Edits a model and writes it as a splat file."""

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path

import torch

from splatapp.core.errors import InputError
from splatapp.core.framing import FILE_UP
from splatapp.core.gaussians import Gaussians
from splatapp.core.model import Model, Viewpoint, selected
from splatapp.core.params import MAX_SH_DEGREE
from splatapp.core.progress import Warn
from splatapp.export import edits
from splatapp.export.choices import Choices, chosen
from splatapp.export.chunks import Chunks
from splatapp.export.regions import Crop, count_outliers
from splatapp.export.sizing import fitted_to, parse_size
from splatapp.export.web.folders import refuse_foreign_page, trial_size, write_folder
from splatapp.export.web.page import Staging, encode_page
from splatapp.export.web.tiles import without_sky_or_outliers
from splatapp.formats.guards import drawable
from splatapp.formats.registry import STREAMED, TILESET, WEB_ENDINGS, WEB_PAGE, SplatFormat, one_of, splat_formats
from splatapp.formats.splat_files import splat_suffix, write_splat_file
from splatapp.formats.spz.writer import SPZ_VERSIONS
from splatapp.system.atomic import atomic_file
from splatapp.system.claims import claimed


def export_splats(
    model: Model | Gaussians,
    path: str | os.PathLike[str],
    *,
    crop: Crop | None = None,
    min_opacity: float = 0.0,
    min_views: int = 0,
    remove_floaters: bool = False,
    max_gaussians: int | None = None,
    sh_degree: int | None = None,
    upright: bool = False,
    up: str | Sequence[float] | None = None,
    spz_version: int | None = None,
    max_size: int | str | None = None,
    min_degree: int = 0,
    warn: Warn | None = None,
) -> int:
    """Write a .ply, .compressed.ply, .spz, .splat, .glb, .sog or .html, whole or not at all.

    The name lod-meta.json writes streamed SOG, and tileset.json 3D Tiles. Returns how many Gaussians it holds.

    The edits apply in this order:
        remove_floaters: leave out what hangs in space that the training photos see through. This needs a run's model.
        crop: "subject", "scene" (all but far outliers), or (x0, y0, z0, x1, y1, z1) in the capture's coordinates.
        min_opacity: leave out Gaussians fainter than this, from 0 to 1.
        min_views: leave out Gaussians that fewer training photos see. This needs a model from a run.
        max_gaussians: keep this many of the most visible.
        sh_degree: leave out the spherical harmonics above this SH degree, from 0 to 3.
        upright: turn the scene, and its harmonics, so that other viewers show it standing. A model that was
            levelled in the viewer is always stood on its floor, and so is a web page's.
        max_size: keep as many of the most visible as fit in this many bytes, or in a size such as "20MB".

    `up` says which way is up in the model, as an axis such as "z" or "-y", or as three numbers. It replaces the model's
    own, and is stored in every format but .splat. `spz_version` is 3, the default, which the most readers open, or 4.
    `min_degree` is another name for `min_views`. Warnings go to `warn`, or else to `warnings.warn`.
    """
    path = Path(path)
    chosen_format(path, spz_version)
    stated_up = None if up is None else edits.parse_direction("up", up)
    _check_range("min_opacity", min_opacity, 0, 1)
    _check_range("min_views", min_views, 0)
    _check_range("min_degree", min_degree, 0)
    if min_views and min_degree and min_views != min_degree:
        raise InputError(f"min_views is {min_views} and its other name, min_degree, is {min_degree}. Give only one.")
    min_views = min_views or min_degree
    _check_range("max_gaussians", max_gaussians, 1)
    _check_range("sh_degree", sh_degree, 0, MAX_SH_DEGREE)
    held: list[str] = []
    warn = warn or held.append
    choices = Choices(
        crop=crop,
        min_opacity=min_opacity,
        min_views=min_views,
        remove_floaters=remove_floaters,
        max_gaussians=max_gaussians,
        sh_degree=sh_degree,
        upright=upright,
        up=stated_up,
        max_bytes=parse_size("max_size", max_size) if isinstance(max_size, str) else max_size,
    )
    chunks = Chunks.of(drawable(_on_cpu(model), path, warn))
    count = export_chunks(chunks, path, choices, spz_version, Staging(path.stem), warn)
    for text in held:
        warnings.warn(text, stacklevel=2)
    return count


def export_chunks(
    chunks: Chunks, path: Path, choices: Choices, spz_version: int | None, staging: Staging, warn: Warn
) -> int:
    """Only a format that cannot be written in chunks holds the whole model."""
    splat_format = chosen_format(path, spz_version)
    if path.name == TILESET and staging.on_earth is None:
        warn("the scene has no place on Earth, so Cesium needs a modelMatrix for it. `splat align` gives it one.")
    chunks = chosen(without_sky_or_outliers(chunks, warn) if path.name == TILESET else chunks, choices)
    if splat_format is None and chunks.sample.up is None:  # as the viewer takes it
        chunks = chunks.mapped(lambda chunk: replace(chunk, up=FILE_UP))
    if choices.upright or chunks.sample.placement or splat_format is None:
        staging, chunks = _stood_upright(staging, chunks.sample), chunks.mapped(edits.stood_upright)

    def encoded(part: Chunks) -> Iterable[bytes]:
        if splat_format is None:
            return encode_page(part, staging)
        if splat_format.encode_chunks:
            return splat_format.encode_chunks(part.sample, part.reported("Writing"), part.count)
        assert splat_format.encode, f"{splat_format.name} cannot be fitted to a size"
        model = splat_format.fit(part.whole(), lambda _: None) if splat_format.fit else part.whole()
        return splat_format.encode(model, lambda _: None)

    def size_of(part: Chunks) -> int:
        return trial_size(part, path, staging) if is_folder(path) else sum(map(len, encoded(part)))

    refuse_foreign_page(path)
    with claimed(path):
        if choices.max_bytes is not None:
            chunks = fitted_to(chunks, choices.max_bytes, size_of)
        if choices.crop is None and (outliers := count_outliers(chunks.sample)):
            number = f"{'' if chunks.held else 'about '}{outliers * chunks.count // len(chunks.sample.gaussians):,}"
            warn(f"{number} Gaussians lie far outside the scene, which upsets some viewers. --crop scene drops them.")
        if splat_format and not splat_format.encode_chunks:
            return write_splat_file(path, chunks.whole(), warn, splat_format)
        if is_folder(path):
            write_folder(chunks, path, staging, warn)
        else:
            with atomic_file(path) as file:
                file.writelines(encoded(chunks))
    return chunks.count


def is_folder(path: Path) -> bool:
    """Whether an export to `path` is an index with a folder of data beside it."""
    return path.name in (STREAMED, TILESET)


def _stood_upright(staging: Staging, model: Model) -> Staging:
    if (flight := staging.flight) is None:
        return staging
    views = tuple(Viewpoint(name="", camera=camera, held_out=False) for camera in flight.cameras)
    moved = edits.stood_upright(replace(selected(model, torch.arange(1)), views=views))
    return replace(staging, flight=replace(flight, cameras=[view.camera for view in moved.views]))


def chosen_format(path: Path, spz_version: int | None) -> SplatFormat | None:
    """The format of an export to `path`, or None for the web. A name or version that chooses none is refused."""
    is_for_web = path.suffix.lower() == WEB_PAGE or is_folder(path)
    suffix = "" if is_for_web else splat_suffix(path, also=one_of(WEB_ENDINGS))
    if spz_version is None:
        return splat_formats().get(suffix)
    if suffix != ".spz":
        raise InputError(f"{path}: an SPZ version is given, but the name does not end in .spz.")
    if spz_version not in SPZ_VERSIONS:
        raise InputError(f"spz_version is {spz_version!r}, and must be 3 or 4.")
    return SPZ_VERSIONS[spz_version]


def _check_range(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    if value is not None and not low <= value <= high:
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} is {value}, and must be {allowed}.")


def _on_cpu(source: Model | Gaussians) -> Model:
    model = source if isinstance(source, Model) else Model(gaussians=source)
    tensors = {field.name: getattr(model.gaussians, field.name).detach().cpu().float() for field in fields(Gaussians)}
    return replace(model, gaussians=Gaussians(**tensors))
