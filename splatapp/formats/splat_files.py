"""Reads a splat file in the format that its content shows, and writes one in the format that its suffix names."""

from pathlib import Path

from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.formats.guards import drawable
from splatapp.formats.registry import SPLAT_FORMATS, STREAMED, UNREAD_FORMATS, SplatFormat, one_of, splat_formats
from splatapp.formats.sog.reader import META
from splatapp.system.atomic import atomic_file

# The suffixes of the formats that are one file, which are those that `splat_file_bytes` takes.
SUFFIXES = tuple(suffix for suffix, splat_format in splat_formats().items() if splat_format.encode)


def splat_suffix(path: Path, also: str = "") -> str:
    """The registered suffix that `path` ends in. Any other name is an InputError."""
    if suffix := _registered_suffix(path):
        return suffix
    others = f" Or {also}." if also else ""
    raise InputError(f"{path}: the extension chooses the format. Use one of {', '.join(SPLAT_FORMATS)}.{others}")


def is_sog_folder(path: Path) -> bool:
    """Or the meta.json of one."""
    folder = path.parent if path.name == META else path
    return (folder / META).is_file() and any(folder.glob("means*.webp"))


def read_splat_file(path: Path, warn: Warn) -> Model:
    return read_with_format(path, warn)[0]


def read_with_format(path: Path, warn: Warn) -> tuple[Model, str]:
    """The file's model, without Gaussians that cannot be drawn, and the name of the file's format."""
    path = path / META if path.is_dir() else path
    readable = one_of(each.name for each in splat_formats().values() if each.read)
    try:
        if (splat_format := _recognise(path)) is None:
            if name := UNREAD_FORMATS.get(path.suffix.lower()):
                raise InputError(f"{path}: {name} is not read. Save it as {readable} from the tool that made it.")
            if path.name == STREAMED:
                raise InputError(f"{path}: streamed SOG is not read whole. Give one of the folders beside it.")
            raise InputError(f"{path}: not a splat file: its content is not {readable}.")
        if splat_format.read is None:
            raise InputError(
                f"{path}: {splat_format.name} is written but not read. Give the run, or a {readable} file."
            )
        model = splat_format.read(path, warn)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'cannot be read'}.") from None
    return drawable(model, path, warn), splat_format.name


def write_splat_file(path: Path, model: Model, warn: Warn, splat_format: SplatFormat | None = None) -> int:
    """Write the file whole or not at all, by default in its suffix's format. Returns how many Gaussians it holds."""
    splat_format = splat_format or splat_formats()[splat_suffix(path)]
    model = _storable(model, splat_format, path, warn)
    if splat_format.write:
        splat_format.write(path, model, warn)
    else:
        assert splat_format.encode, f"{splat_format.name} has neither `encode` nor `write`"
        with atomic_file(path) as file:
            file.writelines(splat_format.encode(model, warn))
    return len(model.gaussians)


def splat_file_bytes(model: Model, suffix: str, warn: Warn) -> bytes:
    """The content of a splat file, for a download. `suffix` is one of SUFFIXES."""
    splat_format = splat_formats()[splat_suffix(Path(f"splats{suffix}"))]
    if splat_format.encode is None:
        raise InputError(f"{splat_format.name} is several files. Write it with `splat export`.")
    return b"".join(splat_format.encode(_storable(model, splat_format, "the export", warn), warn))


def _registered_suffix(path: Path) -> str:
    return max((suffix for suffix in SPLAT_FORMATS if path.name.lower().endswith(suffix)), key=len, default="")


def _recognise(path: Path) -> SplatFormat | None:
    with path.open("rb") as file:
        start = file.read(64).removeprefix(b"\xef\xbb\xbf")
    if not start:
        raise InputError(f"{path}: the file is empty. Export or copy it again.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the file itself. Fetch it: git lfs pull")
    formats = splat_formats()
    if by_content := next((each for each in formats.values() if each.recognise and each.recognise(path, start)), None):
        return by_content
    by_suffix = formats.get(_registered_suffix(path))
    return by_suffix if by_suffix and not by_suffix.recognise else None


def _storable(model: Model, splat_format: SplatFormat, target: object, warn: Warn) -> Model:
    model = drawable(model, target, warn)
    return splat_format.fit(model, warn) if splat_format.fit else model
