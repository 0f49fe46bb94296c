"""Edits a model and writes it as a splat file."""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from splatapp.core.errors import InputError
from splatapp.core.gaussians import Gaussians
from splatapp.core.model import Model
from splatapp.core.params import MAX_SH_DEGREE
from splatapp.core.progress import Warn
from splatapp.export import edits
from splatapp.export.regions import Crop, count_outliers
from splatapp.formats.guards import drawable
from splatapp.formats.registry import SplatFormat, splat_formats
from splatapp.formats.splat_files import splat_suffix, write_splat_file
from splatapp.formats.spz.writer import SPZ_VERSIONS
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
    min_degree: int = 0,
    warn: Warn | None = None,
) -> int:
    """Write a .ply, .compressed.ply, .spz, .splat or .glb, whole or not at all. Returns how many Gaussians it holds.

    The edits apply in this order:
        remove_floaters: leave out what hangs in space that the training photos see through. This needs a run's model.
        crop: "subject", "scene" (all but far outliers), or (x0, y0, z0, x1, y1, z1) in the capture's coordinates.
        min_opacity: leave out Gaussians fainter than this, from 0 to 1.
        min_views: leave out Gaussians that fewer training photos see. This needs a model from a run.
        max_gaussians: keep this many of the most visible.
        sh_degree: leave out the spherical harmonics above this SH degree, from 0 to 3.
        upright: turn the scene, and its harmonics, so that other viewers show it standing. A model that was
            levelled in the viewer is always stood on its floor.

    `up` says which way is up in the model, as an axis such as "z" or "-y", or as three numbers. It replaces the model's
    own, and is stored in every format but .splat. `spz_version` is 3, the default, which the most readers open, or 4.
    `min_degree` is another name for `min_views`. Warnings go to `warn`, or else to `warnings.warn`.
    """
    path = Path(path)
    splat_format = chosen_format(path, spz_version)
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
    model = drawable(_on_cpu(model), path, warn)
    model = edits.with_up(model, stated_up)
    if remove_floaters:
        model = edits.without_floaters(model)
    if crop is not None:
        model = _not_empty(edits.cropped(model, crop), "lies inside the crop; `splat inspect` shows where they are")
    if min_opacity:
        model = _not_empty(edits.with_min_opacity(model, min_opacity), f"has an opacity of {min_opacity} or more")
    if min_views:
        model = _not_empty(edits.with_min_views(model, min_views), f"is seen by {min_views} photos or more")
    if max_gaussians is not None:
        model = edits.most_visible(model, max_gaussians)
    if sh_degree is not None:
        model = edits.with_sh_degree(model, sh_degree)
    if upright or model.placement:
        model = edits.stood_upright(model)
    if crop is None and (outliers := count_outliers(model)):
        warn(f"{outliers:,} Gaussians lie far outside the scene, which upsets some viewers. --crop scene drops them.")
    with claimed(path):
        count = write_splat_file(path, model, warn, splat_format)
    for text in held:
        warnings.warn(text, stacklevel=2)
    return count


def chosen_format(path: Path, spz_version: int | None) -> SplatFormat:
    """The format that an export to `path` has. A name or a version that chooses none is an InputError."""
    suffix = splat_suffix(path)
    if spz_version is None:
        return splat_formats()[suffix]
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


def _not_empty(model: Model, condition: str) -> Model:
    if len(model.gaussians) == 0:
        raise InputError(f"nothing is left to export: no Gaussian {condition}.")
    return model
