"""Finds what a capture's folder holds that will not be used, so that the user hears of it before any long work."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from splatapp.capture.images.companions import MASK_WORDS
from splatapp.capture.images.listing import VIDEO_SUFFIXES, is_photo, some_of
from splatapp.capture.pose_formats import pose_formats

POSES, POINTS, SPLIT, MASKS, VIDEOS = "poses", "points", "a split", "masks", "video"
_DEPTH, _MOST_FILES = 3, 500_000
# Paths from the capture's folder, in lower case. A group is what to name, if that is not the whole path.
_PATTERNS = {
    POSES: r"(.*)/images\.(?:bin|txt)|((?:.*/)?(?:poses?|cams))/[^/]+\.(?:txt|json|npy)"
    r"|.*\.(?:nvm|psx|psz|r[cs]proj|mg|sfm|r3d|p4d)|.*camera_parameters\.txt"
    r"|(?:.*/)?(?:transforms.*\.json|poses_bounds\.npy|bundle.*\.out|sfm_data\.\w+|shots\.geojson"
    r"|frame_\d+\.json|odometry\.csv|cameras?(?:_sphere|_?poses)?\.(?:json|npz|csv)"
    r"|(?:poses?|traj\w*|groundtruth)\.\w+)",
    POINTS: r".*\.(?:ply|la[sz]|e57|pcd|pts|xyz)",
    SPLIT: r"(?:.*/)?(?:(?:train|test|val)(?:_test)?(?:_?(?:lists?|split|images|files))?|splits?)\.(?:txt|json|csv)",
    MASKS: rf"((?:.*/)?(?:[^/]*mask[^/]*|alpha|sky|{MASK_WORDS}))/.+|(?:.*[/._ -])?mask(?:[._ -].*)?\.\w+",
    VIDEOS: "|".join(f".*\\{suffix}" for suffix in VIDEO_SUFFIXES),
}
_COMPILED = {kind: re.compile(pattern, re.IGNORECASE) for kind, pattern in _PATTERNS.items()}
# RealityScan's sidecars, and the heading of any table of rotations.
_POSE_WORDS = re.compile(
    rb"xcr:(Position|Rotation)|#name,t?x,|(yaw|heading)\W.{0,12}pitch\W.{0,12}roll|omega\W.{0,12}phi\W.{0,12}kappa",
    re.IGNORECASE,
)
_ADVICE = {
    POSES: "Give that file or folder itself, and if it is not read, export them as a COLMAP model.",
    POINTS: "If they are in the cameras' coordinates, --init starts from them.",
    SPLIT: "Only a split in transforms.json is read.",
    MASKS: "The mask of images/a.jpg is masks/a.png, and --set common_mask=FILE gives all photos one mask.",
    VIDEOS: "Photos come first. To use videos, give a folder that holds only them.",
}


def unused_in(root: Path, used: Collection[Path], *, with_masks: bool) -> dict[str, str]:
    """A message for each kind. `used` has files and folders. A folder of masks is used if half of them are."""
    ours = {os.path.relpath(path, root).replace(os.sep, "/") for path in map(os.path.abspath, used)}
    used_in = Counter(parent for name in ours for parent in {name.rsplit("/", depth)[0] for depth in (1, 2, 3)})
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for file in islice(_files(root, "", _DEPTH), _MOST_FILES):
        if file in ours:
            continue
        kind, name = _kind_of(root, file)
        if kind and (kind == SPLIT or file.rpartition("/")[0] not in ours):
            found[kind][name] += 1
    for name, count in list(found[MASKS].items()):
        if count <= used_in[name] or (not used_in[name] and used_in[re.sub(r"_\d+$", "", name)]):
            del found[MASKS][name]
    return {
        kind: f"{root}: it holds {kind} that will not be used ({some_of(list(names))}). {_ADVICE[kind]}"
        for kind, names in found.items()
        if names and (with_masks or kind != MASKS)
    }


def _kind_of(root: Path, file: str) -> tuple[str | None, str]:
    """And what to call it."""
    for kind, pattern in _COMPILED.items():
        if (match := pattern.fullmatch(file)) and is_photo(file) == (kind == MASKS):
            return kind, next(filter(None, match.groups()), file)
    return POSES if _holds_poses(root / file) else None, file


def _holds_poses(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in (".xmp", ".csv", ".txt") and os.access(file, os.R_OK):
        with file.open("rb") as opened:
            return _POSE_WORDS.search(opened.read(1024 if suffix == ".txt" else 4096)) is not None
    return suffix in (".xml", ".json") and any(x.recognises(file) for x in pose_formats())


def _files(folder: Path, prefix: str, depth: int) -> Iterator[str]:
    """Without what is hidden, and without runs, whose files are ours."""
    if not os.access(folder, os.R_OK | os.X_OK) or (prefix and (folder / "config.yaml").is_file()):
        return
    with os.scandir(folder) as scan:
        entries = sorted((entry for entry in scan if not entry.name.startswith((".", "__"))), key=lambda x: x.name)
    yield from (prefix + entry.name for entry in entries if entry.is_file())
    for entry in entries if depth else ():
        if entry.is_dir():
            yield from _files(folder / entry.name, f"{prefix}{entry.name}/", depth - 1)
