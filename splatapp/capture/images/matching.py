"""Matches the photo names in a pose file to the files in the folder of photos."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from splatapp.capture.images.companions import companions_by_name
from splatapp.capture.images.listing import is_file, is_folder, is_photo, list_files, some_of, spelling
from splatapp.core.errors import InputError


class UnusablePosesError(InputError):
    """Poses that are not damaged, but lack their photos or are of a kind not read. Another description may serve."""


@dataclass(frozen=True)
class PhotoFiles:
    """Which of a pose file's photos were found in `folder`."""

    folder: Path
    found: dict[str, Path]  # by name
    missing: list[str]  # names with no file
    unposed: list[str]  # photo files that the pose file does not name

    @property
    def warnings(self) -> list[str]:
        return [f"{self.shortfall} and are skipped."] if self.missing else []

    @property
    def share(self) -> str:
        count = f"{len(self.found)} of {len(self.found) + len(self.unposed)}"
        return f"{self.folder}: only {count} photos are registered in the model"

    @property
    def share_warnings(self) -> list[str]:
        return [f"{self.share}, so it may cover just part of the scene."] * (len(self.found) < len(self.unposed))

    @property
    def shortfall(self) -> str:
        count = f"{len(self.missing)} of the model's {len(self.missing) + len(self.found)}"
        return f"{self.folder}: {count} photos are missing ({some_of(self.missing)})"

    def require_enough(self, names: Sequence[str]) -> None:
        """Raise an InputError unless at least two of the training photos `names`, and half of them, were found."""
        present = sum(name in self.found for name in names)
        if present < len(names) and (present < 2 or 2 * present < len(names)):
            raise UnusablePosesError(f"{self.shortfall}.\nPut them there, under the names that the model uses.")
        if present < 2:
            raise InputError(
                f"{self.folder}: the model poses only {some_of(names)}, and at least 2 photos are needed.\n"
                "Recover the poses again, from photos that overlap more."
            )


def match_photos(folder: Path, names: Sequence[str]) -> PhotoFiles:
    """Match by whole path. A file that differs in case, accents or extension counts only if it is the only match."""
    listed = list_files(folder) if is_folder(folder) else []
    files = {name: name for name in names if is_file(folder / name)}
    absent = [name for name in names if name not in files]
    files |= _unique_matches(absent, [file for file in listed if file not in files], spelling)
    photos = [file for file in listed if is_photo(file)]
    if not files:  # perhaps all were converted to another format
        files = _unique_matches(names, photos, lambda name: spelling(str(PurePosixPath(name).with_suffix(""))))
    used = {spelling(file) for file in files.values()}
    unposed = [file for file in photos if spelling(file) not in used]
    companions = companions_by_name(photos) if unposed else {}
    return PhotoFiles(
        folder,
        {name: folder / file for name, file in files.items()},
        [name for name in names if name not in files],
        [file for file in unposed if file not in companions],
    )


def _unique_matches(names: Sequence[str], files: Sequence[str], key: Callable[[str], str]) -> dict[str, str]:
    groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, spellings in enumerate((names, files)):
        for each in spellings:
            groups[key(each)][side].append(each)
    return {wanted[0]: held[0] for wanted, held in groups.values() if len(wanted) == len(held) == 1}
