"""A checkpoint is a folder of safetensors parts, and a manifest that is committed last."""

import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from splatapp.core.errors import InputError
from splatapp.system.atomic import PARTIAL_SUFFIX, atomic_file, sync_folder, write_atomically

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_PART = re.compile(r"part-\d{5,}\.safetensors")


# As safetensors names and orders them. The widest come first, so that every tensor is aligned.
_DTYPE_NAMES = {torch.int64: "I64", torch.float64: "F64", torch.float32: "F32", torch.int32: "I32"}


class DamagedCheckpointError(InputError):
    pass


@dataclass(frozen=True)
class CheckpointFiles:
    folder: Path
    state: dict[str, Any]  # everything that is not per Gaussian; `runs.manifest` gives it types
    parts: list[dict[str, Any]]  # file, bytes and crc32 of each

    def read_parts(self) -> Iterator[dict[str, Tensor]]:
        for part in self.parts:
            yield safetensors.torch.load(_verified(self.folder, part))


def list_checkpoints(root: Path) -> list[Path]:
    """The checkpoint folders in `root`, newest first."""
    found = [path for path in root.glob("step-*") if re.fullmatch(r"step-\d+", path.name) and _is_checkpoint(path)]
    return sorted(found, key=checkpoint_step, reverse=True)


def _is_checkpoint(folder: Path) -> bool:
    """Other programs use such names too. A damaged checkpoint counts, by the name that we gave it and by its files."""
    with suppress(OSError), (folder / MANIFEST).open("rb") as file:
        if re.match(rb'{"format_version": \d+, "parts": \[', file.read(64)):
            return True
    names = [path.name for path in folder.glob("*")]
    has_our_name = folder.is_dir() and folder.name == f"step-{checkpoint_step(folder):07d}"
    return has_our_name and (set(names) <= {MANIFEST} or any(map(_PART.fullmatch, names)))


def checkpoint_step(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))


def write_checkpoint(
    root: Path, step: int, state: Mapping[str, Any], parts: Iterable[dict[str, Tensor]], threads: int = 1
) -> Path:
    """It writes up to `threads` parts at once, and takes the next of `parts` only when one of those is done."""
    folder = root / f"step-{step:07d}"
    partial = folder.with_name(folder.name + PARTIAL_SUFFIX)
    for leftover in root.glob(f"*step-{'[0-9]' * 7}*{PARTIAL_SUFFIX}"):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        with ThreadPoolExecutor(threads) as pool:
            writes: list[Future[dict[str, Any]]] = []
            for number, tensors in enumerate(parts):
                writes.append(pool.submit(_write_part, partial / f"part-{number:05d}.safetensors", tensors))
                if len(writes) >= threads:
                    writes[-threads].result()
            listed = [write.result() for write in writes]
        manifest = {"format_version": FORMAT_VERSION, "parts": listed, "state": state}
        write_atomically(partial / MANIFEST, json.dumps({**manifest, "crc32": _checksum(manifest)}).encode())
        remove_checkpoint(folder)
        partial.rename(folder)
        sync_folder(root)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return folder


def remove_checkpoint(folder: Path) -> None:
    """Rename the folder and then delete it, so that an interrupted removal does not look like damage."""
    if folder.exists():
        others = [x for x in folder.iterdir() if not (x.name in (MANIFEST, ".DS_Store") or _PART.fullmatch(x.name))]
        if others:  # the user's, or another program's
            kept = tempfile.mkdtemp(prefix=f"kept-from-{folder.name}-", dir=folder.parent)
            shutil.copymode(folder, kept)
            for path in others:
                shutil.move(path, kept)
        doomed = folder.rename(folder.with_name(f"old-{folder.name}{PARTIAL_SUFFIX}"))
        shutil.rmtree(doomed, ignore_errors=True)


def open_checkpoint(folder: Path) -> CheckpointFiles:
    """Read the manifest and check every part against it."""
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        intact = manifest.pop("crc32") == _checksum(manifest)
    except OSError as error:
        raise DamagedCheckpointError(f"{path}: {error.strerror}.") from None
    except (ValueError, KeyError, AttributeError, TypeError, RecursionError):
        raise DamagedCheckpointError(f"{path}: cut short, or not a checkpoint's manifest.") from None
    if not intact:
        raise DamagedCheckpointError(f"{path}: the content does not match its checksum.")
    if isinstance(version := manifest.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{path}: format version {version} is newer than this splatapp. Upgrade it.")
    for part in manifest["parts"]:
        _verified(folder, part)
    return CheckpointFiles(folder, manifest["state"], manifest["parts"])


def _write_part(path: Path, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Returns the file's entry in the manifest.

    `safetensors.torch.save` gives the same bytes, but holds the GIL while it copies them, which stalls training.
    """
    kinds = list(_DTYPE_NAMES)
    names = sorted(tensors, key=lambda name: (kinds.index(tensors[name].dtype), name))
    entries, end = {}, 0
    for name in names:
        values, start = tensors[name], end
        end += values.nbytes
        entries[name] = {"dtype": _DTYPE_NAMES[values.dtype], "shape": values.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    header = len(text).to_bytes(8, "little") + text
    crc32 = zlib.crc32(header)
    with atomic_file(path) as file:
        file.write(header)
        for name in names:
            content = tensors[name].contiguous().flatten().numpy().data
            file.write(content)
            crc32 = zlib.crc32(content, crc32)
    return {"file": path.name, "bytes": len(header) + end, "crc32": crc32}


def _checksum(manifest: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())


def _verified(folder: Path, part: Mapping[str, Any]) -> bytes:
    path = folder / Path(part["file"]).name
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DamagedCheckpointError(f"{path}: {error.strerror}.") from None
    if len(content) != part["bytes"]:
        raise DamagedCheckpointError(f"{path}: {len(content):,} bytes where {part['bytes']:,} were written.")
    if zlib.crc32(content) != part["crc32"]:
        raise DamagedCheckpointError(f"{path}: the content does not match its checksum.")
    return content
