"""Reads splat files by their content, and writes them by extension."""

from collections.abc import Callable, Iterator
from pathlib import Path

from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.formats.dot_splat import encode_dot_splat, needs_note, read_dot_splat, write_dot_splat
from splatapp.formats.glb import encode_glb
from splatapp.formats.guards import drawable
from splatapp.formats.ply.compressed import encode_compressed_ply, read_compressed_ply
from splatapp.formats.ply.layout import has_surplus, read_header
from splatapp.formats.ply.standard import encode_ply, read_ply
from splatapp.formats.spz import reader as spz
from splatapp.formats.spz.writer import encode_spz, within_range
from splatapp.system.atomic import atomic_file

_ENCODERS: dict[str, Callable[[Model, Warn], Iterator[bytes]]] = {
    ".ply": encode_ply,
    ".compressed.ply": encode_compressed_ply,
    ".spz": encode_spz,
    ".splat": encode_dot_splat,
    ".glb": encode_glb,
}
SUFFIXES = tuple(_ENCODERS)
_READABLE = "PLY, compressed PLY, SPZ or .splat"


def splat_suffix(path: Path) -> str:
    """Which of SUFFIXES a file is to be written as."""
    if matches := [suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)]:
        return max(matches, key=len)
    raise InputError(f"{path}: the extension chooses the format. Use one of {', '.join(SUFFIXES)}.")


def read_splat_file(path: Path, warn: Warn) -> Model:
    return read_with_format(path, warn)[0]


def read_with_format(path: Path, warn: Warn) -> tuple[Model, str]:
    """Also the name of the format that the file turned out to have."""
    try:
        model, name = _read(path, warn)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'cannot be read'}.") from None
    return drawable(model, path, warn), name


def _read(path: Path, warn: Warn) -> tuple[Model, str]:
    headless = path.suffix.lower() == ".splat"
    with path.open("rb") as file:
        start = file.read(64).removeprefix(b"\xef\xbb\xbf")
        file.seek(0)
        if start[:4].rstrip() == b"ply":
            header = read_header(file, path)
            compressed = {"chunk", "vertex"} <= header.elements.keys()
            model = (read_compressed_ply if compressed else read_ply)(file, header, warn)
            if has_surplus(file, header):
                warn(f"{path} is longer than its header says. If it looks wrong, export it again or copy it as binary.")
            return model, "compressed PLY" if compressed else "PLY"
        if start.startswith(spz.MAGIC) or (start.startswith(spz.GZIP_MAGIC) and not headless):
            return spz.read_spz(file.read(), path, warn), "SPZ"
        if not start:
            raise InputError(f"{path}: the file is empty. Export or copy it again.")
        if start.startswith(b"version https://git-lfs"):
            raise InputError(f"{path}: a Git LFS pointer, not the file itself. Fetch it: git lfs pull")
        if start.startswith(b"glTF"):
            raise InputError(f"{path}: glTF is written but not read. Give the run, or a {_READABLE} file.")
        if headless:
            return read_dot_splat(file.read(), path, warn), ".splat"
    raise InputError(f"{path}: not a splat file: its content is not {_READABLE}.")


def write_splat_file(path: Path, model: Model, warn: Warn) -> int:
    """Returns how many Gaussians the file holds."""
    suffix = splat_suffix(path)
    model = _storable(model, suffix, path, warn)
    if suffix == ".splat":
        write_dot_splat(path, model, warn)
    else:
        with atomic_file(path) as file:
            file.writelines(_ENCODERS[suffix](model, warn))
    return len(model.gaussians)


def splat_file_bytes(model: Model, suffix: str, warn: Warn) -> bytes:
    """What `write_splat_file` would write. `suffix` is one of SUFFIXES."""
    suffix = splat_suffix(Path(f"splats{suffix}"))
    if suffix == ".splat" and needs_note(model):
        lost = f"the origin {model.origin}" if any(model.origin) else "the antialiased flag"
        warn(f".splat has no room for {lost}. PLY and SPZ do.")
    return b"".join(_ENCODERS[suffix](_storable(model, suffix, "the export", warn), warn))


def _storable(model: Model, suffix: str, target: object, warn: Warn) -> Model:
    model = drawable(model, target, warn)
    return within_range(model, warn) if suffix == ".spz" else model
