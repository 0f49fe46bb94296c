"""The registries of splat and mesh formats.

Entries name their modules instead of importing them, so that `splat --help` can list the suffixes without torch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from splatapp.core.model import Model
    from splatapp.core.progress import Warn

# From how a file's name ends, in lower case, to a SplatFormat. The longest ending that matches is used.
SPLAT_FORMATS = {
    ".ply": "splatapp.formats.ply.standard:PLY",
    ".compressed.ply": "splatapp.formats.ply.compressed:COMPRESSED_PLY",
    ".spz": "splatapp.formats.spz.writer:SPZ",
    ".splat": "splatapp.formats.dot_splat:DOT_SPLAT",
    ".glb": "splatapp.formats.glb.writer:GLB",
    ".sog": "splatapp.formats.sog.writer:SOG",
}
# Other tools' formats, which are refused by name.
UNREAD_FORMATS = {".ksplat": "KSPLAT", ".rad": "Spark's RAD", ".lcc": "LCC", ".lcc2": "LCC", ".gltf": "glTF as text"}
WEB_PAGE, STREAMED, TILESET = ".html", "lod-meta.json", "tileset.json"
WEB_ENDINGS = (WEB_PAGE, f"DIR/{STREAMED}", f"DIR/{TILESET}")  # as help and messages give them

# From a file's suffix, in lower case, to a function that takes a Mesh and its path, and yields the file's bytes.
MESH_FORMATS = {
    ".ply": "splatapp.formats.mesh_files:encode_ply_mesh",
    ".obj": "splatapp.formats.mesh_files:encode_obj_mesh",
    ".glb": "splatapp.formats.mesh_files:encode_glb_mesh",
}


@dataclass(frozen=True, kw_only=True)
class SplatFormat:
    """How to write, and perhaps read, one kind of splat file. It needs `encode`, `write` or both."""

    name: str  # what `splat inspect` and error messages call it
    # Yields the bytes of one self-contained file. The viewer offers the formats that have this as downloads.
    encode: Callable[[Model, Warn], Iterator[bytes]] | None = None
    # The same from a sample of the model, its chunks and their total count, for a model that is too large to hold.
    encode_chunks: Callable[[Model, Iterable[Model], int], Iterator[bytes]] | None = None
    # Writes to a path in place of `encode`, for a format of several files. It must do so atomically itself.
    write: Callable[[Path, Model, Warn], None] | None = None
    # Runs before writing, and leaves out the Gaussians that the format cannot hold.
    fit: Callable[[Model, Warn], Model] | None = None
    read: Callable[[Path, Warn], Model] | None = None
    # Tells the format from a file's path and first 64 bytes. A format without this is told by its suffix.
    recognise: Callable[[Path, bytes], bool] | None = None


def one_of(choices: Iterable[str]) -> str:
    """A list of choices for help and messages, such as ".ply, .obj or .glb"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def splat_formats() -> dict[str, SplatFormat]:
    """Every registered splat format, by suffix. This imports them."""
    return {suffix: resolve_name(entry) for suffix, entry in SPLAT_FORMATS.items()}
