"""Reads and writes the standard PLY layout of 3D Gaussian splatting."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from splatapp.core.coordinates import Coordinates
from splatapp.core.errors import InputError
from splatapp.core.gaussians import SH_DC, Gaussians
from splatapp.core.model import Model, selected
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS, SH, sh_count
from splatapp.core.progress import Warn
from splatapp.formats.guards import SMALLEST_LOG_SCALE, from_arrays, require_nonzero_end, usable_sh_count
from splatapp.formats.packing import unit_quats
from splatapp.formats.ply.dialects import FILTER_3D, apply_filter_3d, warn_of_unread, with_plain_names
from splatapp.formats.ply.layout import (
    Header,
    header_bytes,
    header_metadata,
    is_ply,
    read_header,
    row_blocks,
    splat_comments,
    warn_of_surplus,
)
from splatapp.formats.registry import SplatFormat
from splatapp.system.atomic import atomic_file

_XYZ, _RGB = ("x", "y", "z"), ("red", "green", "blue")
_SCALES, _QUATS = tuple(f"scale_{i}" for i in range(3)), tuple(f"rot_{i}" for i in range(4))
_BASE_COLOR = tuple(f"f_dc_{i}" for i in range(3))
_PART = 1 << 16


def write_ply(
    path: Path,
    parts: Iterable[Gaussians],
    count: int,
    sh_degree: int,
    origin: Sequence[float],
    antialiased: bool,
    up: Sequence[float] | None = None,
) -> None:
    """Stream `count` Gaussians to `path`. Their means plus `origin` are the capture's coordinates."""
    with atomic_file(path) as file:
        file.writelines(_pieces(parts, count, sh_degree, splat_comments(origin, antialiased, up)))


def encode_ply(model: Model, warn: Warn) -> Iterator[bytes]:
    return encode_ply_chunks(model, [model], len(model.gaussians))


def encode_ply_chunks(sample: Model, chunks: Iterable[Model], count: int) -> Iterator[bytes]:
    parts = (selected(x, rows).gaussians for x in chunks for rows in torch.arange(len(x.gaussians)).split(_PART))
    comments = splat_comments(sample.origin, sample.antialiased, sample.up)
    return _pieces(parts, count, sample.gaussians.sh_degree, comments)


def _pieces(parts: Iterable[Gaussians], count: int, sh_degree: int, comments: list[str]) -> Iterator[bytes]:
    rest = (f"f_rest_{i}" for i in range(3 * (sh_count(sh_degree) - 1)))
    names = [*_XYZ, "nx", "ny", "nz", *_BASE_COLOR, *rest, "opacity", *_SCALES, *_QUATS]
    yield header_bytes(comments, {"vertex": (count, [f"float {name}" for name in names])})
    written = 0
    for part in parts:
        by_channel = part.sh[:, 1:].transpose(1, 2).flatten(1)
        columns = [part.means, torch.zeros_like(part.means), part.sh[:, 0], by_channel]
        # Unit quaternions, because some viewers do not normalise them.
        columns += [part.logit_opacities[:, None], part.log_scales, unit_quats(part.quats)]
        yield torch.cat(columns, dim=1).cpu().numpy().astype("<f4", copy=False).tobytes()
        written += len(part)
    if written != count:
        raise ValueError(f"the header promises {count} Gaussians, but {written} came")


def rest_names(present: Sequence[str], path: Path, warn: Warn) -> list[str]:
    """The f_rest properties to read, by coefficient and then by channel. Files store them by channel first."""
    stored = sum(name.startswith("f_rest_") for name in present)
    used = usable_sh_count(stored / 3 + 1, path, warn) - 1
    return [f"f_rest_{channel * (stored // 3) + k}" for k in range(used) for channel in range(3)]


def require_properties(wanted: Iterable[str], present: Sequence[str], path: Path) -> None:
    if missing := [name for name in wanted if name not in present]:
        raise InputError(f"{path}: not a whole splat file: it lacks {', '.join(missing[:8])}. Export it again.")


def is_compressed(path: Path) -> bool:
    """Whether a PLY file has the elements of PlayCanvas's compressed layout."""
    with path.open("rb") as file:
        return {"chunk", "vertex"} <= read_header(file, path).elements.keys()


def read_splat_ply(read_rows: Callable[[BinaryIO, Header, Warn], Model], path: Path, warn: Warn) -> Model:
    """Read a PLY file with the reader of its layout, and warn if data is left over."""
    with path.open("rb") as file:
        header = with_plain_names(read_header(file, path))
        model = read_rows(file, header, warn)
        warn_of_surplus(file, header, warn)
    return model


def read_ply(file: BinaryIO, header: Header, warn: Warn) -> Model:
    vertices = header.elements.get("vertex")
    present = vertices.names if vertices else ()
    if vertices is None or vertices.row is None or not {"opacity", "scale_0", "rot_0"} & set(present):
        kind = "a mesh" if "face" in header.elements and header.elements["face"].count else "a plain point cloud"
        raise InputError(f"{header.path}: this is {kind}, not Gaussian splats. Give a trained splat file or a run.")
    flat = "scale_2" not in present  # the discs of 2D Gaussian splatting
    colors = _RGB if "f_dc_0" not in present and "red" in present else _BASE_COLOR
    scales = (*_SCALES[:2], "scale_1") if flat else _SCALES
    names = [*_XYZ, *scales, *_QUATS, "opacity", *colors, *rest_names(present, header.path, warn)]
    require_properties(names, present, header.path)
    blocks = row_blocks(file, header, "vertex")
    warn_of_unread(header, {"vertex": [*names, FILTER_3D]}, warn)
    places = torch.tensor([present.index(name) for name in names])
    floats = np.dtype([(name, np.float32) for name in present])
    params = np.empty((vertices.count, len(names)), np.float32)
    exact_means, done = [], 0
    for block in blocks:
        with np.errstate(over="ignore", invalid="ignore"):
            columns = block.astype(floats, copy=False).view(np.float32).reshape(len(block), -1)
        rows = params[done : done + len(block)]
        torch.index_select(torch.from_numpy(columns), 1, places, out=torch.from_numpy(rows))
        if FILTER_3D in present:
            filters = columns[:, present.index(FILTER_3D)]
            apply_filter_3d(rows[:, LOG_SCALES][:, : 3 - flat], rows[:, LOGIT_OPACITY], filters)
        done += len(block)
        if block["x"].itemsize == 8:
            exact_means.append(np.stack([block[name] for name in _XYZ], axis=1))
    require_nonzero_end(params[-1:], header.path)
    metadata = header_metadata(header)
    if exact_means:
        params[:, MEANS], shift = _near_zero(np.concatenate(exact_means))
        metadata["origin"] = tuple((shift + metadata.get("origin", 0.0)).tolist())
    if flat:
        params[:, LOG_SCALES.stop - 1] = SMALLEST_LOG_SCALE
    if colors is _RGB:
        white = np.iinfo(vertices.row["red"]).max if vertices.row["red"].kind in "iu" else 1
        params[:, SH : SH + 3] = (params[:, SH : SH + 3] / white - 0.5) / SH_DC
    gaussians = from_arrays(
        means=params[:, MEANS],
        log_scales=params[:, LOG_SCALES],
        quats=params[:, QUATS],
        logit_opacities=params[:, LOGIT_OPACITY],
        sh=params[:, SH:].reshape(len(params), (len(names) - SH) // 3, 3),
    )
    return Model(gaussians=gaussians, **metadata)


def _near_zero(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [N, 3] float64
    """The means as float32 less an origin, and that origin [3]. It is zero unless float32 would lose precision."""
    finite = means[np.abs(means).max(1) < np.finfo(np.float32).max]
    origin = np.zeros(3)
    if len(finite):
        centre = np.median(finite, axis=0)
        unit = float(np.median(np.linalg.norm(finite - centre, axis=1))) or 1.0
        origin += Coordinates(tuple(centre.tolist()), unit).for_files().centre
    return torch.from_numpy(means - origin).float().numpy(), origin


PLY = SplatFormat(
    name="PLY",
    encode=encode_ply,
    encode_chunks=encode_ply_chunks,
    read=partial(read_splat_ply, read_ply),
    recognise=lambda path, start: is_ply(start) and not is_compressed(path),
)
