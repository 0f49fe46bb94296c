"""Which pictures in a folder are not photos of their own: masks, maps, thumbnails and second copies."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from splatapp.capture.fingerprint import file_sample
from splatapp.capture.images.decode import opened, read_header
from splatapp.capture.images.listing import spelling
from splatapp.capture.images.optics import read_thumbnail

MASK, COPY = "a mask", "a second copy of a photo"
_KINDS = {
    MASK: "(?:dynamic_)?masks?|mattes?|segmentations?",
    "a map of depth, confidence or normals": "depths?|conf|confidences?|disparity|normals|normal_?maps?",
    "a thumbnail": "thumbs?|thumbnails?|previews?",
}
_WORDS = {reason: re.compile(rf"(?:^|[._ -])(?:{words})(?=$|[._ -])") for reason, words in _KINDS.items()}
_COLOR_WORD = re.compile(r"(?:^|[._ -])(?:colou?r|rgb|image|img|frame)(?=$|[._ -])")
_GREY_MODES, _PROBED = ("1", "L", "I", "I;16", "I;16B", "F"), (".png", ".tif", ".tiff", ".pgm")
_SAME_PICTURE, _COMPARED = 1.5, 64  # the mean difference of grey levels; and how many folders each is compared with


def companions_by_name(files: Sequence[str]) -> dict[str, str]:
    """Why each is not a photo. A word such as "mask" counts only if the rest of the name is a photo's, or nothing."""
    paths = {file: PurePosixPath(spelling(file)) for file in files}
    marked = {file: found for file, path in paths.items() if (found := _marking(path))}
    plain = [path for file, path in paths.items() if file not in marked]
    known = {_key(name) for path in plain for name in (path.stem, path.name)} | {""} if plain else set()
    reasons = {file: reason for file, (reason, rest) in marked.items() if _key(rest) in known}
    whole = set(paths.values())  # COLMAP calls the mask of a.jpg a.jpg.png.
    return {file: MASK for file, path in paths.items() if path.with_suffix("") in whole} | reasons


def companions_among(folder: Path, files: Sequence[str]) -> dict[str, str]:
    """As `companions_by_name`, and those that only their contents give away."""
    reasons = companions_by_name(files)
    for find in (_grey_maps, _equal_files, _converted_copies):
        reasons |= find(folder, [file for file in files if file not in reasons])
    return reasons


def _marking(path: PurePosixPath) -> tuple[str, str] | None:
    """The kind that a file's name or folder gives it, and what is left to name its photo."""
    for reason, word in _WORDS.items():
        if any(word.fullmatch(part) for part in path.parts[:-1]):
            return reason, ""
        if word.search(path.stem) or any(map(word.search, path.parts[:-1])):
            return reason, word.sub("", path.stem)
    return None


def _key(name: str) -> str:
    return _COLOR_WORD.sub("", name).strip("._ -")


def _grey_maps(folder: Path, files: Sequence[str]) -> dict[str, str]:
    """Lossless pictures of one channel, if at least a third of the pictures are in colour."""

    def is_grey(file: str) -> bool:
        with opened(folder / file, any_range=True) as image:
            return image.mode in _GREY_MODES

    grey = [file for file in files if file.lower().endswith(_PROBED) and is_grey(file)]
    return dict.fromkeys(grey if 3 * len(grey) <= 2 * len(files) else (), "a greyscale map among colour photos")


def _equal_files(folder: Path, files: Sequence[str]) -> dict[str, str]:
    """Of equal files, the one with the shortest name is kept."""
    by_size, copies = defaultdict(list), {}
    for file in sorted(files, key=len):
        by_size[(folder / file).stat().st_size].append(file)
    for group in (group for group in by_size.values() if len(group) > 1):
        firsts: dict[bytes, str] = {}
        for file in group:
            first = firsts.setdefault(file_sample(folder / file), file)
            if first != file and (folder / first).read_bytes() == (folder / file).read_bytes():
                read_header(folder / first)  # Failed downloads are equal too, and should be named as damaged.
                copies[file] = COPY
    return copies


def _converted_copies(folder: Path, files: Sequence[str]) -> dict[str, str]:
    """Photos that are also in another folder or format, at least as large. A rig's cameras share only the names."""
    sets: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for file in files:
        path = PurePosixPath(spelling(file))
        sets[str(path.parent), path.suffix][path.stem] = file
    if len(sets) < 2:
        return {}
    thumbnails: dict[str, np.ndarray] = {}

    def tiny(file: str) -> np.ndarray:  # [32, 32]
        if file not in thumbnails:
            grey = read_thumbnail(folder / file, read_header(folder / file).orientation)
            thumbnails[file] = np.asarray(Image.fromarray(grey).resize((32, 32), Image.Resampling.BILINEAR))
        return thumbnails[file]

    kept: list[dict[str, str]] = []
    copies: dict[str, str] = {}
    for own in sorted(sets.values(), key=lambda own: -max(read_header(folder / own[min(own)]).size)):
        for other in kept[-_COMPARED:]:
            shared = sorted(own.keys() & other.keys())
            probes = shared[:: len(shared) // 3 + 1]
            if probes and all(np.abs(tiny(own[x]) - tiny(other[x])).mean() < _SAME_PICTURE for x in probes):
                copies |= {own[stem]: COPY for stem in shared}
        kept.append(own)
    return copies
