"""The .splat format: 32 bytes per Gaussian and no header. A JSON sidecar holds any origin or antialiased flag."""

import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.formats.guards import SMALLEST_LOG_SCALE, cut_short, direction, from_arrays, require_nonzero_end, vector
from splatapp.formats.packing import logits_of, to_bytes, unit_quats
from splatapp.formats.registry import SplatFormat
from splatapp.system.atomic import atomic_file, write_atomically

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("color", "u1", 3), ("alpha", "u1"), ("quat", "u1", 4)])


def sidecar_path(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def needs_sidecar(model: Model) -> bool:
    return any(model.origin) or model.antialiased


def encode_dot_splat(model: Model, warn: Warn) -> Iterator[bytes]:
    """The .splat file alone, with a warning if that loses what a sidecar would hold."""
    if needs_sidecar(model):
        lost = f"the origin {model.origin}" if any(model.origin) else "the antialiased flag"
        warn(f".splat has no room for {lost}. PLY and SPZ do.")
    yield _encode_rows(model, warn)


def _encode_rows(model: Model, warn: Warn) -> bytes:
    g = model.gaussians
    if g.sh[:, 1:].any():
        warn(".splat holds no view-dependent colour, so reflections are lost. SPZ and compressed PLY keep them.")
    rows, opacities = np.empty(len(g), _ROW), g.logit_opacities.sigmoid()
    rows["mean"], rows["scale"] = g.means.numpy(), g.log_scales.exp().numpy()
    rows["color"] = to_bytes(255 * (0.5 + SH_DC * g.sh[:, 0].numpy()))
    rows["alpha"] = to_bytes(255 * opacities.numpy())
    rows["quat"] = to_bytes(128 * unit_quats(g.quats).numpy() + 128)
    # Largest first, because viewers draw the file while it arrives.
    return rows[(g.log_scales.sum(1) + opacities.log()).argsort(descending=True, stable=True).numpy()].tobytes()


def write_dot_splat(path: Path, model: Model, warn: Warn) -> None:
    content, sidecar = _encode_rows(model, warn), sidecar_path(path)
    if needs_sidecar(model) and sidecar.exists() and _read_sidecar(sidecar) is None:
        raise InputError(f"{sidecar}: the export would replace this, which splatapp did not write. Give another name.")
    with atomic_file(path) as file:
        file.write(content)
        if needs_sidecar(model):
            file.flush()
            os.fsync(file.fileno())  # a full disk must fail here, as a new sidecar would not match the old file
            metadata = {"origin": model.origin, "antialiased": model.antialiased, "up": model.up}
            checks = {"bytes": len(content), "crc32": zlib.crc32(content)}
            write_atomically(sidecar, json.dumps({"splatapp": metadata | checks}, indent=2).encode())
            warn(
                ".splat has no room for an origin or the antialiased flag. "
                f"They are in {sidecar}: keep the two together."
            )
    if not needs_sidecar(model) and _read_sidecar(sidecar) is not None:
        sidecar.unlink()


def read_dot_splat(path: Path, warn: Warn) -> Model:
    content = path.read_bytes()
    rows = np.frombuffer(content, _ROW, len(content) // _ROW.itemsize)
    quats = (rows["quat"].astype(np.float32) - 128) / 128
    # There is no header to check, but another kind of file gives rotations that are not of unit length.
    plausible = (np.abs(np.linalg.norm(quats, axis=1) - 1) < 0.05) & ~(rows["scale"] < 0).any(1)
    if len(rows) == 0 or plausible.mean() < 0.8:
        raise InputError(f"{path}: not a .splat file: its bytes are not rows of Gaussians. Check its extension.")
    if len(content) % _ROW.itemsize:
        raise cut_short(path, f"its {len(content):,} bytes are not whole rows of {_ROW.itemsize}")
    require_nonzero_end(rows.view(np.uint8)[-_ROW.itemsize :], path)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_scales = np.log(rows["scale"]).clip(SMALLEST_LOG_SCALE)
    gaussians = from_arrays(
        means=rows["mean"],
        log_scales=log_scales,
        quats=quats,
        logit_opacities=logits_of(rows["alpha"] / 255),
        sh=(rows["color"][:, None] / 255 - 0.5) / SH_DC,
    )
    sidecar = sidecar_path(path)
    if (metadata := _read_sidecar(sidecar)) is None:
        if sidecar.exists():
            warn(f"{sidecar} was not written by splatapp, or is damaged. Any origin in it is ignored.")
        return Model(gaussians=gaussians)
    if metadata.get("crc32") != zlib.crc32(content):
        raise InputError(
            f"{path}: cut short or changed since {sidecar.name} was written. Copy it again, or delete {sidecar.name}."
        )
    origin, up = vector(metadata.get("origin", ()), sidecar, "origin"), metadata.get("up")
    antialiased = metadata.get("antialiased") is True
    return Model(gaussians=gaussians, origin=origin, antialiased=antialiased, up=up and direction(up, sidecar, "up"))


def _read_sidecar(sidecar: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(sidecar.read_bytes())["splatapp"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


DOT_SPLAT = SplatFormat(name=".splat", encode=encode_dot_splat, write=write_dot_splat, read=read_dot_splat)
