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
MASK_WORDS = "(?:dynamic_)?masks?|mattes?|segmentations?|seg|semantics?"
_KINDS = {
    MASK: MASK_WORDS,
    "a map of depth, confidence or normals": "(?:depth|conf|confidence|disparity|normal)(?:s|_?maps?)?",
    "a thumbnail": "thumbs?|thumbnails?|thmbnl|previews?",
}
_WORD = r"[._ -]?(?<![a-z])(?:{})(?![a-z])"
_WORDS = {reason: re.compile(_WORD.format(words)) for reason, words in _KINDS.items()}
_COLOR_WORD, _NUMBER = re.compile(_WORD.format("colou?r|rgb|image|img|frame")), re.compile(r"\d+")
_FLAT_COLORS, _MOST_SERIES = 16, 32
_GREY_MODES, _PROBED = ("1", "L", "I", "I;16", "I;16B", "F"), (".png", ".tif", ".tiff", ".pgm")
_SAME_PICTURE, _COMPARED = 1.5, 64  # the mean difference of grey levels; and how many folders each is compared with


def companions_by_name(files: Sequence[str], *, all_marked: bool = False) -> dict[str, str]:
    """Why each is not a photo. A word such as "mask" counts only if the rest of the name is a photo's, or nothing.

    With `all_marked` it counts too if every file has one, as beside a video.
    """
    paths = {file: PurePosixPath(spelling(file)) for file in files}
    marked = {file: found for file, path in paths.items() if (found := _marking(path))}
    plain = [path for file, path in paths.items() if file not in marked]
    known = {_key(name) for path in plain for name in (path.stem, path.name)} | {""} if plain else set()
    reasons = {
        file: reason
        for file, (reason, rest) in marked.items()
        if (all_marked and not plain) or any(_key(x) in known for x in (rest, *_numbered_starts(rest)))
    }
    whole = set(paths.values())  # COLMAP calls the mask of a.jpg a.jpg.png.
    return {file: MASK for file, path in paths.items() if path.with_suffix("") in whole} | reasons


def companions_among(folder: Path, files: Sequence[str], *, all_marked: bool = False) -> dict[str, str]:
    """As `companions_by_name`, and those that only their contents give away."""
    reasons = companions_by_name(files, all_marked=all_marked)
    for find in (_grey_maps, _flat_masks, _equal_files, _converted_copies):
        reasons |= find(folder, [file for file in files if file not in reasons])
    return reasons


def companion_videos(folder: Path, files: Sequence[str]) -> dict[str, str]:
    """Videos of masks or depth, and the smaller of two that differ only in their extension."""
    reasons, firsts = companions_by_name(files), dict[object, str]()
    for file in sorted(files, key=lambda file: (-(folder / file).stat().st_size, len(file))):
        keys = PurePosixPath(spelling(file)).with_suffix(""), file_sample(folder / file)
        if file not in reasons and {firsts.setdefault(key, file) for key in keys} != {file}:
            reasons[file] = "a second copy of a video"
    return reasons


def _marking(path: PurePosixPath) -> tuple[str, str] | None:
    """The kind that a file's name or folder gives it, and what is left to name its photo."""
    folders = [re.sub(r"[._ -](\d+|vis)$", "", part) for part in path.parts[:-1]]
    for reason, word in _WORDS.items():
        if any(map(word.fullmatch, folders)):
            return reason, ""
        # The last word says what a folder holds: sky_masks/ has masks, and "conf room/" has a room.
        if word.search(path.stem) or any(x.end() == len(part) for part in folders for x in word.finditer(part)):
            return reason, word.sub("", path.stem)
    return None


def _numbered_starts(stem: str) -> list[str]:
    """Those of "a1_b2_c" are "a1_b2" and "a1"."""
    return [stem[: number.end()] for number in _NUMBER.finditer(stem) if number.end() < len(stem)][::-1]


def _key(name: str) -> str:
    return _COLOR_WORD.sub("", name).strip("._ -")


def _grey_maps(folder: Path, files: Sequence[str]) -> dict[str, str]:
    """Lossless pictures of one channel, if at least a fifth of the pictures are in colour."""

    def is_grey(file: str) -> bool:
        with opened(folder / file, any_range=True) as image:
            return image.mode in _GREY_MODES

    grey = [file for file in files if file.lower().endswith(_PROBED) and is_grey(file)]
    return dict.fromkeys(grey if 5 * len(grey) <= 4 * len(files) else (), "a greyscale map among colour photos")


def _flat_masks(folder: Path, files: Sequence[str]) -> dict[str, str]:
    """Each series of lossless pictures of a few flat colours, if some series is not. Two of each are opened."""
    series = defaultdict(list)
    for file in files:
        series[_NUMBER.sub("0", file)].append(file)

    def is_flat(file: str) -> bool:
        with opened(folder / file) as image:
            return len(image.getcolors(_FLAT_COLORS) or ()) > 1

    lossless = [own for own in series.values() if own[0].lower().endswith(_PROBED) and len(series) > 1]
    flat = [own for own in sorted(lossless, key=len)[-_MOST_SERIES:] if is_flat(own[0]) and is_flat(own[-1])]
    return {file: MASK for own in flat for file in own} if len(flat) < len(series) else {}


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
    """Photos that are also in another folder or format, or under a shorter name. A rig's cameras share only names."""
    sets: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    paths = {file: PurePosixPath(spelling(file)) for file in files}
    stems = {path.stem for path in paths.values()}
    for file, path in paths.items():
        stem = next((start for start in _numbered_starts(path.stem) if start in stems), path.stem)
        sets[str(path.parent), path.stem[len(stem) :], path.suffix][stem] = file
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
    for own in sorted(
        (sets[key] for key in sorted(sets)), key=lambda own: -max(read_header(folder / own[min(own)]).size)
    ):
        for other in kept[-_COMPARED:]:
            shared = sorted(own.keys() & other.keys())
            probes = shared[:: len(shared) // 3 + 1]
            if probes and all(np.abs(tiny(own[x]) - tiny(other[x])).mean() < _SAME_PICTURE for x in probes):
                copies |= {own[stem]: COPY for stem in shared}
        kept.append(own)
    return copies
