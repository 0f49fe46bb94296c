"""The .splat format: 32 bytes a Gaussian and no header, so what else must be known goes in a note beside it."""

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
from splatapp.formats.guards import SMALLEST_LOG_SCALE, cut_short, direction, from_arrays, require_written_end, vector
from splatapp.formats.packing import logits_of, to_bytes, unit_quats
from splatapp.system.atomic import atomic_file, write_atomically

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("color", "u1", 3), ("alpha", "u1"), ("quat", "u1", 4)])


def note_of(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def needs_note(model: Model) -> bool:
    return any(model.origin) or model.antialiased


def encode_dot_splat(model: Model, warn: Warn) -> Iterator[bytes]:
    g = model.gaussians
    if g.sh[:, 1:].any():
        warn(".splat holds no view-dependent colour, so reflections are lost. SPZ and compressed PLY keep them.")
    rows, opacities = np.empty(len(g), _ROW), g.logit_opacities.sigmoid()
    rows["mean"], rows["scale"] = g.means.numpy(), g.log_scales.exp().numpy()
    rows["color"] = to_bytes(255 * (0.5 + SH_DC * g.sh[:, 0].numpy()))
    rows["alpha"] = to_bytes(255 * opacities.numpy())
    rows["quat"] = to_bytes(128 * unit_quats(g.quats).numpy() + 128)
    # Largest first, because viewers draw the file while it arrives.
    yield rows[(g.log_scales.sum(1) + opacities.log()).argsort(descending=True, stable=True).numpy()].tobytes()


def write_dot_splat(path: Path, model: Model, warn: Warn) -> None:
    content, note = b"".join(encode_dot_splat(model, warn)), note_of(path)
    with atomic_file(path) as file:
        file.write(content)
        if needs_note(model):
            file.flush()
            os.fsync(file.fileno())  # fail now, if at all: a new note would make the earlier file unreadable
            facts = {"origin": model.origin, "antialiased": model.antialiased, "up": model.up}
            checks = {"bytes": len(content), "crc32": zlib.crc32(content)}
            write_atomically(note, json.dumps({"splatapp": facts | checks}, indent=2).encode())
            warn(
                f".splat has no room for an origin or the antialiased flag. They are in {note}: keep the two together."
            )
    if not needs_note(model) and _read_note(note) is not None:
        note.unlink()


def read_dot_splat(content: bytes, path: Path, warn: Warn) -> Model:
    rows = np.frombuffer(content, _ROW, len(content) // _ROW.itemsize)
    quats = (rows["quat"].astype(np.float32) - 128) / 128
    # With no header to tell by, a foreign file shows in rotations that are not of unit length.
    plausible = (np.abs(np.linalg.norm(quats, axis=1) - 1) < 0.05) & ~(rows["scale"] < 0).any(1)
    if len(rows) == 0 or plausible.mean() < 0.8:
        raise InputError(f"{path}: not a .splat file: its bytes are not rows of Gaussians. Check its extension.")
    if len(content) % _ROW.itemsize:
        raise cut_short(path, f"its {len(content):,} bytes are not whole rows of {_ROW.itemsize}")
    require_written_end(rows.view(np.uint8)[-_ROW.itemsize :], path)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_scales = np.log(rows["scale"]).clip(SMALLEST_LOG_SCALE)
    gaussians = from_arrays(
        means=rows["mean"],
        log_scales=log_scales,
        quats=quats,
        logit_opacities=logits_of(rows["alpha"] / 255),
        sh=(rows["color"][:, None] / 255 - 0.5) / SH_DC,
    )
    note = note_of(path)
    if (facts := _read_note(note)) is None:
        if note.exists():
            warn(f"{note} is not a note that splatapp wrote, or is damaged. Any origin in it is ignored.")
        return Model(gaussians=gaussians)
    if facts.get("crc32") != zlib.crc32(content):
        raise InputError(
            f"{path}: cut short or changed since {note.name} was written. Copy it again, or delete that note."
        )
    origin, up = vector(facts.get("origin", ()), note, "origin"), facts.get("up")
    antialiased = facts.get("antialiased") is True
    return Model(gaussians=gaussians, origin=origin, antialiased=antialiased, up=up and direction(up, note, "up"))


def _read_note(note: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(note.read_bytes())["splatapp"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
