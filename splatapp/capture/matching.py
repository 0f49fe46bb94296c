"""Pairs the names in a model with the files in the images folder."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from splatapp.core.errors import InputError

_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")
_NAMES_SHOWN = 5


def match_photos(folder: Path, names: Sequence[str]) -> tuple[dict[str, Path], list[str]]:
    """The file for each name that has one, and warnings."""
    listed = _list_files(folder)
    # Unlike Path.is_file, this is simply false for a name that the file system cannot hold.
    found = {name: folder / name for name in names if os.path.isfile(folder / name)}  # noqa: PTH113
    absent = [name for name in names if name not in found]
    for name, file in _respelled(absent, [file for file in listed if file not in found]).items():
        found[name] = folder / file
    missing = [name for name in names if name not in found]

    warnings = []
    if missing:
        shown = ", ".join(missing[:_NAMES_SHOWN]) + (", ..." if len(missing) > _NAMES_SHOWN else "")
        summary = f"{folder}: {len(missing)} of the model's {len(names)} photos are missing ({shown})"
        if len(found) < 2 or 2 * len(found) < len(names):
            raise InputError(f"{summary}.\nPut them there, under the names that the model uses.")
        warnings.append(f"{summary} and are skipped.")
    if len(found) < 2:
        raise InputError(
            f"{folder}: the model poses only {names[0]}, and at least 2 photos are needed.\n"
            "Run COLMAP again on photos that overlap more."
        )
    photo_count = sum(file.lower().endswith(_PHOTO_SUFFIXES) for file in listed)
    if 2 * len(found) < photo_count:
        warnings.append(
            f"{folder}: only {len(found)} of {photo_count} photos are registered in the model, "
            "so it may cover just part of the scene."
        )
    return found, warnings


def _list_files(folder: Path) -> list[str]:
    return [
        Path(parent, file).relative_to(folder).as_posix()
        for parent, _, files in os.walk(folder)
        for file in files
        if not file.startswith(".")
    ]


def _respelled(names: Sequence[str], files: Sequence[str]) -> dict[str, str]:
    """Unique matches up to letter case and the encoding of accents, which change between systems."""
    groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, spellings in enumerate((names, files)):
        for spelling in spellings:
            groups[unicodedata.normalize("NFC", spelling).casefold()][side].append(spelling)
    return {wanted[0]: held[0] for wanted, held in groups.values() if len(wanted) == len(held) == 1}
