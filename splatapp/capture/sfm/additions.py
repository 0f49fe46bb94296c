"""Finds what the user has put into an unfinished prepared capture, before a stage would delete it."""

import json
from pathlib import Path

from splatapp.capture.images.listing import some_of
from splatapp.core.errors import InputError


def refuse_added_photos(out: Path, listing: Path) -> None:
    """`listing` is written after the photos and masks that it names, so a file that is newer has been changed."""
    if listing.is_file():
        names, staged = [photo["name"] for photo in json.loads(listing.read_bytes())], listing.stat().st_mtime
        ours = {out / "images" / name for name in names} | {out / "masks" / f"{name}.png" for name in names}
        files = _files(out / "images") + _files(out / "masks")
        _refuse(out, [path for path in files if path not in ours or path.stat().st_mtime > staged])


def refuse_added_poses(out: Path, work: Path) -> None:
    """Our own sparse/ is a copy, perhaps cut short, of a mapper's folder in `work`."""

    def is_copy(path: Path) -> bool:
        return any(x.read_bytes().startswith(path.read_bytes()) for x in work.glob("*/*") if x.name == path.name)

    _refuse(out, [path for path in _files(out / "sparse") if not is_copy(path)])


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.name != ".DS_Store")


def _refuse(out: Path, added: list[Path]) -> None:
    if added:
        names = some_of([path.relative_to(out).as_posix() for path in added])
        raise InputError(f"{out}: preparing would delete {names}, which splatapp did not write.\nChoose a new folder.")
