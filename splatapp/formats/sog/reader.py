"""Reads SOG versions 2 and 3, from a .sog or from a meta.json and the images beside it."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.params import sh_count
from splatapp.core.progress import Warn
from splatapp.formats.guards import cut_short, direction, from_arrays, usable_sh_count, vector, warn_of_unused
from splatapp.formats.packing import from_smallest_three, logits_of

META, PER_ROW = "meta.json", 64  # the second is of palette entries
_MOST_META_BYTES, _MOST_IMAGE_BYTES = 10**7, 1 << 30
_OPAQUE = 204  # Version 3 stores the square root of opacity, and has this for 1.

_Name = Annotated[str, Field(pattern=r"^[^/\\:]+$")]  # so that it is beside meta.json
_Three = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
_Codebook = Annotated[list[FiniteFloat | None], Field(min_length=1, max_length=256)]  # Unused levels may be null.


class _Means(BaseModel):
    mins: _Three
    maxs: _Three
    files: tuple[_Name, _Name]


class _Texture(BaseModel):
    files: tuple[_Name]


class _Coded(_Texture):
    codebook: _Codebook


class _Harmonics(BaseModel):
    count: Annotated[int, Field(ge=1)] | None = None  # Early writers left these two out.
    bands: Annotated[int, Field(ge=1, le=8)] | None = None
    codebook: _Codebook
    files: tuple[_Name, _Name]


class _Meta(BaseModel):
    version: int
    count: Annotated[int, Field(ge=1)]
    means: _Means
    quats: _Texture
    scales: _Coded
    sh0: _Coded
    harmonics: _Harmonics | None = Field(None, alias="shN")
    model: str | None = None
    antialias: bool = False
    blind: list[Any] = []
    splatapp: dict[str, Any] = {}


def read_sog(path: Path, warn: Warn) -> Model:
    if path.name == META:

        def neighbour(name: str, most: int) -> bytes:
            _require_at_most(path, path.with_name(name).stat().st_size, most)
            return path.with_name(name).read_bytes()

        return _decode(path, neighbour, warn)
    try:
        with zipfile.ZipFile(path) as archive:
            # Someone who zips the folder itself puts it all one level down.
            folders = [x.parent for name in archive.namelist() if (x := PurePosixPath(name)).name == META]
            if len(folders) != 1:
                raise InputError(f"{path}: this holds {len(folders)} of {META}, and a SOG has one.")

            def member(name: str, most: int) -> bytes:
                entry = archive.getinfo(str(folders[0] / name))
                _require_at_most(path, entry.file_size, most)
                return archive.read(entry)

            return _decode(path, member, warn)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise cut_short(path, f"it is not a whole ZIP file ({error})") from None


def _require_at_most(path: Path, size: int, most: int) -> None:
    if size > most:
        raise InputError(f"{path}: a part of it has {size:,} bytes, and the limit is {most:,}.")


def _meta(path: Path, content: bytes) -> _Meta:
    try:
        stored = json.loads(content)
        if not (isinstance(stored, dict) and "means" in stored):
            raise InputError(f"{path}: this is not the {META} of a SOG.")
        if (version := stored.get("version", 1)) not in (2, 3):
            raise InputError(f"{path}: SOG version {version!r} is not read; 2 and 3 are. splat-transform converts it.")
        return _Meta.model_validate(stored)
    except ValidationError as error:
        fault = error.errors()[0]
        raise cut_short(path, f"in {META}, {'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}") from None
    except (ValueError, RecursionError):
        raise cut_short(path, f"{META} is not whole JSON") from None


def _decode(path: Path, load: Callable[[str, int], bytes], warn: Warn) -> Model:
    meta = _meta(path, load(META, _MOST_META_BYTES))

    def image(name: str) -> np.ndarray:  # [H, W, 4]
        try:
            with Image.open(io.BytesIO(load(name, _MOST_IMAGE_BYTES)), formats=["WEBP", "PNG"]) as file:
                return np.asarray(file.convert("RGBA"))
        except (KeyError, FileNotFoundError):
            raise InputError(f"{path}: its image {name} is missing.") from None
        except (OSError, ValueError, Image.DecompressionBombError):
            raise cut_short(path, f"{name} is not a whole image") from None

    def texels(name: str) -> np.ndarray:  # [N, 4]
        if len(rows := image(name).reshape(-1, 4)) < meta.count:
            raise cut_short(path, f"{name} has {len(rows):,} pixels for {meta.count:,} Gaussians")
        return rows[: meta.count]

    low, high = (texels(name)[:, :3] for name in meta.means.files)
    logs = meta.means.mins + (low + 256.0 * high) / 65535 * np.subtract(meta.means.maxs, meta.means.mins)
    turns, colors = texels(meta.quats.files[0]), texels(meta.sh0.files[0])
    if meta.version == 2 and (turns[:, 3] < 252).any():
        raise cut_short(path, f"{meta.quats.files[0]} does not hold rotations")
    opacities = colors[:, 3] / 255 if meta.version == 2 else np.square(colors[:, 3] / _OPAQUE)
    if over := int((opacities > 1).sum()):
        warn(f"{path}: {over:,} Gaussians have an opacity above 1, and are read as 1. It may look thinner.")
    sh = _looked_up(meta.sh0.codebook, colors[:, None, :3])
    if meta.harmonics:
        centroids, labels = image(meta.harmonics.files[0]), texels(meta.harmonics.files[1])
        sh = np.concatenate([sh, _harmonics(path, meta, centroids, labels, warn)], axis=1)
    warn_of_unused(["its extra fields"] * bool(meta.blind), path, warn)
    with np.errstate(over="ignore"):
        gaussians = from_arrays(
            means=np.sign(logs) * np.expm1(np.abs(logs)),
            log_scales=_looked_up(meta.scales.codebook, texels(meta.scales.files[0])[:, :3]),
            quats=_rotations(turns, meta.version),
            logit_opacities=logits_of(opacities.clip(max=1)),
            sh=sh,
        )
    origin, up = vector(meta.splatapp.get("origin", (0, 0, 0)), path, "origin"), meta.splatapp.get("up")
    antialiased = meta.model == "antialiased" or meta.antialias
    return Model(gaussians=gaussians, origin=origin, antialiased=antialiased, up=up and direction(up, path, "up"))


def _looked_up(codebook: list[float | None], indices: np.ndarray) -> np.ndarray:
    """A level that is not there gives NaN, and its Gaussians are then left out with a warning."""
    return np.array(codebook + [None] * (256 - len(codebook)), np.float32)[indices]


def _rotations(texels: np.ndarray, version: int) -> np.ndarray:  # [N, 4] -> [N, 4] wxyz
    if version == 2:
        return from_smallest_three(texels[:, 3] - 252, texels[:, :3] / 127.5 - 1)
    vectors = (texels[:, :3] - np.float32(128)) / 127  # along the axis, with 1 for half a turn
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.hstack([np.cos(np.pi / 2 * lengths), np.pi / 2 * np.sinc(lengths / 2) * vectors])


def _harmonics(path: Path, meta: _Meta, centroids: np.ndarray, texels: np.ndarray, warn: Warn) -> np.ndarray:
    """From the palette's image [H, W, 4] and the labels' pixels [N, 4], to [N, K - 1, 3]."""
    assert meta.harmonics is not None
    stored, over = divmod(centroids.shape[1], PER_ROW)
    if over or stored + 1 != sh_count(meta.harmonics.bands or int(stored**0.5)):
        raise cut_short(path, f"its palette is {centroids.shape[1]} pixels wide, which does not fit its harmonics")
    palette = centroids.reshape(-1, stored, 4)[
        : meta.harmonics.count, : usable_sh_count(stored + 1, path, warn) - 1, :3
    ]
    labels = texels[:, : meta.version] @ (256 ** np.arange(meta.version))  # of two bytes, or of three
    if labels.max() >= len(palette):
        raise cut_short(path, f"a Gaussian names entry {labels.max():,} of a palette of {len(palette):,}")
    return _looked_up(meta.harmonics.codebook, palette)[labels]
