"""Which files in a folder are photos, and which folders hold them."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from splatapp.core.errors import InputError

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".heic", ".heif", ".bmp", ".ppm", ".pgm")
VIDEO_SUFFIXES: tuple[str, ...] = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg")
VIDEO_SUFFIXES += (".wmv", ".3gp", ".insv", ".360", ".osv")  # The last three are the MP4 files of 360 cameras.
RAW_SUFFIXES = (".exr", ".hdr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")
_SCALED_COPY = re.compile(r"images_(\d+)", re.IGNORECASE)
# Folders that other tools and systems leave among photos.
_NOT_PHOTOS = re.compile(r"\..*|__MACOSX|@eaDir|(masks?|depths?|normals?)(_\d+)?", re.IGNORECASE)
_NAMES_SHOWN = 5

# Unlike Path's methods, these are simply false for a name that the file system cannot hold.
is_file, is_folder = os.path.isfile, os.path.isdir


def list_files(folder: Path) -> list[str]:
    """The sorted relative paths of the files under `folder`, without hidden files, masks, depth maps and runs."""
    return sorted(_walk(folder, "", set()))


def _walk(folder: Path, prefix: str, visited: set[Path]) -> Iterator[str]:
    visited.add(folder.resolve())  # links may form a loop
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_file() and not entry.name.startswith("."):
            yield prefix + entry.name
        elif _can_be_listed(child := folder / entry.name) and not _NOT_PHOTOS.fullmatch(entry.name):
            is_run = (child / "config.yaml").is_file()
            if not is_run and child.resolve() not in visited:
                yield from _walk(child, f"{prefix}{entry.name}/", visited)


def list_photos(folder: Path) -> list[str]:
    return [file for file in list_files(folder) if is_photo(file)]


def is_photo(name: str) -> bool:
    return name.lower().endswith(PHOTO_SUFFIXES)


def spelling(name: str) -> str:
    """The name in a form to compare by, because letter case and the encoding of accents change between systems."""
    return unicodedata.normalize("NFC", name).casefold()


class FolderIndex:
    """Finds many subfolders by name, and lists each parent once at most."""

    def __init__(self) -> None:
        self._children: dict[Path, dict[str, Path]] = {}

    def child_named(self, parent: Path, name: str) -> Path | None:
        if is_folder(parent / name):
            return parent / name
        if parent not in self._children:  # in reverse, so that the first of equal spellings wins
            self._children[parent] = {spelling(child.name): child for child in reversed(subfolders(parent))}
        return self._children[parent].get(spelling(name))


def child_named(parent: Path, name: str) -> Path | None:
    """The subfolder of that name, in any letter case."""
    return FolderIndex().child_named(parent, name)


def subfolders(parent: Path) -> list[Path]:
    return sorted(filter(_can_be_listed, parent.iterdir())) if _can_be_listed(parent) else []


def _can_be_listed(path: Path) -> bool:
    """Whether this is a folder that we may read. The top of a drive or a memory card holds some that we may not."""
    return is_folder(path) and os.access(path, os.R_OK | os.X_OK)


def images_folder(root: Path, chosen: str | None) -> Path | None:
    """The folder that the `images` option has `chosen`, or else the first usual one that is not empty.

    The usual ones are images/, colmap/images/, images_N/ from the smallest N, and input/.
    """
    if chosen:
        if folder := child_named(root, chosen):
            return folder
        there = [child.name for child in subfolders(root)]
        raise InputError(
            f"{root / chosen}: no such folder.\nSet images to one that holds the photos"
            + (f": there is {some_of(there)}." if there else ".")
        )
    copies = {int(found[1]): child for child in subfolders(root) if (found := _SCALED_COPY.fullmatch(child.name))}
    candidates = [
        *(child_named(parent, "images") for parent in (root, root / "colmap")),
        *(copies[factor] for factor in sorted(copies)),
        child_named(root, "input"),
    ]
    present = [folder for folder in candidates if folder]
    return next((folder for folder in present if has_contents(folder)), next(iter(present), None))


def has_contents(folder: Path) -> bool:
    """Whether a folder holds more than hidden files, which Finder and git leave in empty folders."""
    return any(not child.name.startswith(".") for child in folder.iterdir())


def some_of(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")


def natural_order(name: str) -> list[str]:
    """A sort key that puts frame9 before frame10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", spelling(name))]
