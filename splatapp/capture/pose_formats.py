"""The registry of pose formats, and the search of a folder or a file for poses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from splatapp.capture.images.listing import images_folder
from splatapp.capture.posed import PosedCapture
from splatapp.config.options import Config
from splatapp.core.errors import InputError

# Each entry names a PoseFormat. Where a capture holds several formats, the first in this list is used.
POSE_FORMATS = [
    "splatapp.capture.colmap.reader:COLMAP",
    "splatapp.capture.tools.scannetpp:SCANNETPP",
    "splatapp.capture.transforms.reader:TRANSFORMS",
    "splatapp.capture.colmap.reader:COLMAP_ELSEWHERE",
    "splatapp.capture.tools.opensfm:OPENSFM",
    "splatapp.capture.tools.metashape:METASHAPE",
    "splatapp.capture.tools.realityscan:REALITYSCAN",
    "splatapp.capture.tools.polycam:POLYCAM",
]


@dataclass(frozen=True, kw_only=True)
class PoseFormat:
    """How to recognise and read one tool's poses. `find` and `accepts_file` are asked about every capture."""

    name: str  # the value of `format` in `splat inspect --json`
    title: str  # what `splat inspect` and error messages call it, such as "a COLMAP model"
    find: Callable[[Path], Path | None]  # from a capture's folder to the file or folder of its poses, if there is one
    read: Callable[[Path, Path, Config], PosedCapture]  # takes the capture's folder and the path of its poses
    accepts_file: Callable[[Path], bool] = lambda file: False  # for a pose file that is given instead of its folder
    # Whether a subfolder with these poses but no images/ is only a leftover, which may lie among plain photos.
    needs_images_folder: bool = False
    recognises: Callable[[Path], bool] = lambda file: False  # whether a file's contents show that it is one of these
    since: int = 1  # the first `capture_rules` that reads it


@dataclass(frozen=True)
class FoundPoses:
    format: PoseFormat
    root: Path  # the capture's folder
    path: Path  # the file or folder that holds the poses


def pose_formats(rules: int = 2) -> list[PoseFormat]:
    return [each for each in map(resolve_name, POSE_FORMATS) if each.since <= rules]


def find_poses(path: Path, rules: int = 2) -> Iterator[FoundPoses]:
    """The poses in a folder, in order of precedence, or those in a file."""
    if path.is_file():
        accepting = [each for each in pose_formats(rules) if each.accepts_file(path)]
        if accepting:
            yield FoundPoses(max(accepting, key=lambda each: each.recognises(path)), path.parent, path)
        return
    seen = set()
    for pose_format in pose_formats(rules) if path.is_dir() else ():
        if (poses := pose_format.find(path)) and poses not in seen:
            seen.add(poses)
            yield FoundPoses(pose_format, path, poses)


def has_poses(folder: Path, rules: int = 2, *, skip_leftovers: bool = False) -> bool:
    """Whether a folder holds poses, even damaged ones. A leftover lacks the images/ folder that its format needs."""
    try:
        skip = skip_leftovers and images_folder(folder, None) is None
        return any(each.find(folder) for each in pose_formats(rules) if not (skip and each.needs_images_folder))
    except InputError:
        return True
    except OSError:
        return False
