"""Writes SOG version 2. The codebooks are fitted to a sample, so the model itself may come in chunks."""

import io
import json
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from splatapp.core.errors import InputError
from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.core.version import __version__
from splatapp.formats.packing import morton_order, smallest_three, to_bytes, unit_quats
from splatapp.formats.registry import SplatFormat
from splatapp.formats.sog.codebooks import Codebook, Palette
from splatapp.formats.sog.reader import META, PER_ROW, read_sog
from splatapp.formats.sog.seen import error_metric, usual_basis

MOST_GAUSSIANS = 16_380**2  # WebP's largest image
_LARGEST_PALETTE, _GAUSSIANS_PER_ENTRY = 65_536, 10
_THINNEST = 12.0  # in log scale under the usual widest axis. Any thinner is drawn the same, and would waste codes.


def encode_sog(model: Model, warn: Warn) -> Iterator[bytes]:
    return encode_sog_chunks(model, [model], len(model.gaussians))


def encode_sog_chunks(sample: Model, chunks: Iterable[Model], count: int) -> Iterator[bytes]:
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, content in sog_files(sample, chunks, count).items():
            archive.writestr(zipfile.ZipInfo(name), content)  # Its fixed date keeps the bytes repeatable.
    yield bundle.getvalue()


def sog_files(sample: Model, chunks: Iterable[Model], count: int, runs: Sequence[int] = ()) -> dict[str, bytes]:
    """By name. `chunks` hold `count` Gaussians in all. Given the lengths of `runs`, each run keeps its place."""
    if count > MOST_GAUSSIANS:
        raise InputError(f"SOG holds at most {MOST_GAUSSIANS:,} Gaussians. Lower --max-gaussians.")
    g, weights = sample.gaussians, _weights(sample)
    thinnest = float(g.log_scales.amax(1).median()) - _THINNEST
    scales = Codebook.fitted(g.log_scales.clamp(min=thinnest).numpy(), weights.numpy())
    colors = Codebook.fitted(g.sh[:, 0].numpy(), weights.numpy())
    size = min(_LARGEST_PALETTE, max(256, count // _GAUSSIANS_PER_ENTRY))
    harmonics = _Harmonics(sample, weights, size) if g.sh_degree else None

    logs, texels, done = np.empty((count, 3)), np.full((4, count, 4), 255, np.uint8), 0
    for chunk in chunks:
        part, rows = chunk.gaussians, slice(done, done := done + len(chunk.gaussians))
        logs[rows] = (part.means.sign() * part.means.double().abs().log1p()).numpy()
        largest, others = smallest_three(unit_quats(part.quats).numpy())
        texels[0, rows, :3], texels[0, rows, 3] = to_bytes(127.5 * (others + 1)), 252 + largest
        texels[1, rows, :3] = scales.indices(part.log_scales.numpy())
        texels[2, rows, 3] = to_bytes(255 * part.logit_opacities.sigmoid().numpy())
        base = part.sh[:, 0]
        if harmonics:
            labels, base = harmonics.coded(chunk)
            texels[3, rows, :3] = np.column_stack([labels & 255, labels >> 8, 0 * labels])
        texels[2, rows, :3] = colors.indices(base.numpy())

    low, order = logs.min(0), morton_order(logs)
    if runs:
        order = order[np.repeat(np.arange(len(runs)), runs)[order].argsort(kind="stable")]
    high = np.maximum(logs.max(0), low + 1e-9)
    logs -= low
    words = np.rint(np.multiply(logs, 65535 / (high - low), out=logs), out=logs).astype(np.uint16)
    images = {"means_l": words.astype(np.uint8), "means_u": (words >> 8).astype(np.uint8)}
    images |= dict(zip(("quats", "scales", "sh0", "shN_labels"), texels[: 4 if harmonics else 3], strict=False))
    width = 4 * math.ceil(math.sqrt(count) / 4)
    with ThreadPoolExecutor(min(4, torch.get_num_threads())) as pool:
        files = dict(zip(images, pool.map(lambda rows: _webp(rows[order], width, 4), images.values()), strict=True))
    meta = {
        "version": 2,
        "asset": {"generator": f"splatapp {__version__}"},
        "count": count,
        "means": {"mins": low.tolist(), "maxs": high.tolist(), "files": ["means_l.webp", "means_u.webp"]},
        "scales": {"codebook": scales.values.tolist(), "files": ["scales.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"codebook": colors.values.tolist(), "files": ["sh0.webp"]},
        "splatapp": {"origin": sample.origin, "up": sample.up},
    } | ({"model": "antialiased"} if sample.antialiased else {})
    if harmonics:
        entries, rest = harmonics.indices, harmonics.codebook
        files["shN_centroids"] = _webp(entries.reshape(-1, 3), PER_ROW * entries.shape[1], 1)
        names = ["shN_centroids.webp", "shN_labels.webp"]
        meta["shN"] = {"count": len(entries), "bands": g.sh_degree, "codebook": rest.values.tolist(), "files": names}
    return {f"{name}.webp": content for name, content in files.items()} | {META: json.dumps(meta).encode()}


class _Harmonics:
    """The palette of view-dependent colour."""

    def __init__(self, sample: Model, weights: Tensor, size: int) -> None:  # [N]
        self._metric = error_metric(sample, weights)
        self._palette = Palette.fitted((self._metric @ sample.gaussians.sh[:, 1:]).flatten(1), weights, size)
        entries = (self._metric.inverse() @ self._palette.entries.unflatten(1, (-1, 3))).numpy()
        self.codebook = Codebook.fitted(entries.reshape(len(entries), -1), np.ones(len(entries)))
        self.indices = self.codebook.indices(entries)  # [entries, K - 1, 3]

    def coded(self, chunk: Model) -> tuple[np.ndarray, Tensor]:  # [N], [N, 3]
        """The labels, and base colours that make up for their errors as the photos saw them."""
        sh = chunk.gaussians.sh
        labels = self._palette.labels((self._metric @ sh[:, 1:]).flatten(1)).numpy()
        errors = sh[:, 1:] - torch.from_numpy(self.codebook.values[self.indices[labels]])
        return labels, sh[:, 0] + (usual_basis(chunk)[:, :, None] * errors).sum(1) / SH_DC


def _weights(model: Model) -> Tensor:  # [N]
    """How much of the pictures each paints. A file does not say, and its large Gaussians are mostly far away."""
    g, seen = model.gaussians, model.visibilities
    if seen is None or not seen.any():
        seen = g.logit_opacities.sigmoid()
    weights = seen.float().clamp(max=float(seen.kthvalue(math.ceil(0.999 * len(seen))).values) or 1.0)
    return weights / weights.mean().clamp(min=1e-30) + 0.02


def _webp(rows: np.ndarray, width: int, rounding: int) -> bytes:  # [N, 3 or 4] uint8
    height = rounding * math.ceil(len(rows) / width / rounding)
    pixels, file = np.pad(rows, ((0, width * height - len(rows)), (0, 0)), "edge"), io.BytesIO()
    # Without `exact`, the colour of a transparent pixel is not kept.
    Image.fromarray(pixels.reshape(height, width, -1)).save(
        file, "WEBP", lossless=True, exact=True, quality=30, method=2
    )
    return file.getvalue()


SOG = SplatFormat(
    name="SOG",
    encode=encode_sog,
    encode_chunks=encode_sog_chunks,
    read=read_sog,
    recognise=lambda path, start: (
        path.name == META or (start.startswith(b"PK\x03\x04") and path.suffix.lower() == ".sog")
    ),
)
