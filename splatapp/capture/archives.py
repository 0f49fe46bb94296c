"""Unpacks a zip of a capture into the cache, once."""

import hashlib
import lzma
import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from filelock import FileLock

from splatapp.capture.reconstruction import relative_name
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, unreported
from splatapp.system.atomic import scratch_beside
from splatapp.system.folders import cache_folder

MOST_FILES = 500_000
MOST_GROWTH = 50  # Photos hardly compress, and text does by about five.
ANY_GROWTH_BELOW = 10**9  # bytes
_ABOUT = re.compile(r"(readme|licen[cs]e).*|.*\.(md|pdf)", re.IGNORECASE)
_OWN_FOLDERS = ("images", "keyframes")


def unpacked(path: Path, progress: Progress = unreported) -> Path:
    """The folder of the capture in a zip. Any other path is returned as it is."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        return path
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            members = _members(path, archive)
            listing = repr(sorted((name, member.CRC, member.file_size) for name, member in members.items()))
            folder = cache_folder() / "archives" / hashlib.sha256(listing.encode()).hexdigest()[:24]
            if not folder.is_dir():
                folder.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(folder.with_suffix(".lock")):
                    if not folder.is_dir():
                        _unpack(path, archive, members, folder, progress)
    except UnicodeDecodeError:
        raise _unusable(path, "the names in it are not UTF-8") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError) as error:
        raise _unusable(path, f"not a zip that can be read, or one that is damaged or cut short ({error})") from None
    while True:
        inside = [child for child in folder.iterdir() if child.is_dir() or not _ABOUT.fullmatch(child.name)]
        if len(inside) != 1 or not inside[0].is_dir() or inside[0].name in _OWN_FOLDERS:
            return folder
        folder = inside[0]


def _members(path: Path, archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """By safe name, without what macOS and git add."""
    if len(archive.filelist) > MOST_FILES:
        raise _unusable(path, f"it holds {len(archive.filelist):,} files, and the limit is {MOST_FILES:,}")
    members: dict[str, zipfile.ZipInfo] = {}
    for member in archive.filelist:
        if member.filename.endswith(("/", "\\")):
            continue
        name = relative_name(str(path), member.filename)
        if any(part.startswith(".") or part == "__MACOSX" for part in PurePosixPath(name).parts):
            continue
        if member.flag_bits & 1:
            raise _unusable(path, "it has a password")
        if members.setdefault(name, member) is not member:
            raise _unusable(path, f"it holds {name} twice")
    if not members:
        raise InputError(f"{path}: the zip is empty.\nPack the capture again.")
    if _size(members) > max(ANY_GROWTH_BELOW, MOST_GROWTH * path.stat().st_size):
        raise _unusable(path, f"it would unpack to {_size(members) / 1e9:.1f} GB, over {MOST_GROWTH} times its size")
    return members


def _unpack(
    path: Path, archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo], folder: Path, progress: Progress
) -> None:
    with scratch_beside(folder) as scratch:
        if _size(members) > shutil.disk_usage(scratch).free:
            raise _unusable(path, f"{folder.parent} has no room for its {_size(members) / 1e9:.1f} GB")
        for done, (name, member) in enumerate(members.items(), 1):
            (target := scratch / "whole" / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, target.open("xb") as file:
                shutil.copyfileobj(source, file)
            progress("Unpacking", done, len(members))
        (scratch / "whole").rename(folder)


def _size(members: dict[str, zipfile.ZipInfo]) -> int:
    return sum(member.file_size for member in members.values())


def _unusable(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: {cause}.\nUnpack it yourself, and give the folder.")
