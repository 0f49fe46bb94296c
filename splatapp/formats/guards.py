"""Checks that every splat format shares, for damaged files and for values that no renderer can draw."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from splatapp.core.errors import InputError
from splatapp.core.gaussians import Gaussians
from splatapp.core.model import Model, Vector, selected
from splatapp.core.params import MAX_SH_DEGREE, sh_count
from splatapp.core.progress import Warn

# Finite stand-ins for an opacity of exactly 0 or 1 and a scale of exactly 0, which editors write as infinities.
LOGIT_LIMIT, SMALLEST_LOG_SCALE = 20.0, -30.0
_LARGEST_LOG_SCALE = 80.0  # a little more overflows float32
_NAMES_SHOWN = 6


def cut_short(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: cut short or damaged: {cause}. Export or copy it again.")


def require_nonzero_end(last_row: np.ndarray, path: Path) -> None:
    """Refuse a file that ends in zeros. A preallocated download that was interrupted has the right length."""
    if last_row.size and not last_row.any():
        raise cut_short(path, "it ends in zeros where Gaussians should be")


def warn_of_unused(names: Sequence[str], path: Path, warn: Warn) -> None:
    """Name what a file holds and a Model has no place for. It may be what its own trainer draws it with."""
    if names:
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        listed = ", ".join(name[:60] if name.isprintable() else ascii(name[:60]) for name in names[:_NAMES_SHOWN])
        warn(f"{path}: left out what splatapp does not use: {listed}{more}. It may look different without that.")


def vector(values: Iterable[Any], path: Path, name: str) -> Vector:
    try:
        x, y, z = map(float, values)
    except (TypeError, ValueError):
        x = y = z = math.nan
    if not math.isfinite(x + y + z):
        raise InputError(f"{path}: its {name} is not three finite numbers. Correct it, or export the file again.")
    return x, y, z


def direction(values: Iterable[Any], path: Path, name: str) -> Vector | None:
    """`values` as a unit vector, or None if they are all zero."""
    x, y, z = vector(values, path, name)
    length = math.hypot(x, y, z)
    return (x / length, y / length, z / length) if length else None


def from_arrays(**arrays: np.ndarray) -> Gaussians:
    return Gaussians(**{name: torch.from_numpy(np.require(x, np.float32, "W")) for name, x in arrays.items()})


def usable_sh_count(stored: float, path: Path, warn: Warn) -> int:
    """How many of the `stored` SH coefficients per channel are read, counting the base colour."""
    sh_degree = math.isqrt(int(stored)) - 1
    if sh_count(sh_degree) != stored:
        raise InputError(f"{path}: its {3 * (stored - 1):.0f} f_rest properties are not whole bands of harmonics.")
    if sh_degree > MAX_SH_DEGREE:
        warn(f"{path}: spherical harmonics above degree {MAX_SH_DEGREE} are left out.")
    return sh_count(min(sh_degree, MAX_SH_DEGREE))


def drawable(model: Model, source: object, warn: Warn) -> Model:
    """Warns of Gaussians that hold a NaN or an infinity, leaves them out, and refuses if none is left."""
    total, count = len(model.gaussians), len((model := finite_only(model)).gaussians)
    if count == 0:
        raise InputError(f"{source}: there are no Gaussians{' with finite values' if total else ''}.")
    if count < total:
        warn(f"{source}: left out {total - count:,} of {total:,} Gaussians, whose values are NaN or infinite.")
    return model


def finite_only(model: Model) -> Model:
    g = model.gaussians
    logits, log_scales = g.logit_opacities, g.log_scales
    if not (logits.sum() + log_scales.sum()).isfinite():
        logits = logits.nan_to_num(math.nan, LOGIT_LIMIT, -LOGIT_LIMIT)
        log_scales = log_scales.nan_to_num(math.nan, math.inf, SMALLEST_LOG_SCALE)
        model = replace(model, gaussians=replace(g, logit_opacities=logits, log_scales=log_scales))
    # A sum is finite only if its terms are, and takes one pass.
    finite = (g.means.sum(1) + g.quats.sum(1) + logits + g.sh.sum((1, 2))).isfinite()
    finite &= log_scales.amax(1) < _LARGEST_LOG_SCALE
    return model if finite.all() else selected(model, finite)
