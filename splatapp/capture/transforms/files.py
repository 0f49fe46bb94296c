"""Finds and parses transforms.json files, and says which split each frame is in."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from splatapp.core.errors import InputError

LARGEST_FILE = 128_000_000  # bytes; a frame takes about a thousand
MOST_VALUES = 10_000_000  # a frame has about 40, and each takes up to 100 bytes once parsed
# A string or a comment that never ends matches too, so nothing is scanned twice.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(_STRING + r"|(?<!,),(\s*+[\]}])")
_SPLIT_FILE = re.compile(r"(.*)_(train|val|test)\.json", re.IGNORECASE)
_LISTS = {"train": "train_filenames", "test": "test_filenames", "val": "val_filenames"}


@dataclass(frozen=True)
class Frame:
    where: str
    path: str  # as written, with forward slashes
    values: dict[str, Any]
    shared: dict[str, Any]  # the top level of its file
    split: str  # train, val, test, or none where the file's lists leave it out


def find_transforms(folder: Path) -> Path | None:
    files = {child.name.lower(): child for child in folder.iterdir() if child.is_file()}
    return files.get("transforms_train.json") or files.get("transforms.json")


def read_frames(given: Path) -> list[Frame]:
    """Those of `given` and of the other splits beside it; the ones to train on come first."""
    found = _SPLIT_FILE.fullmatch(given.name)
    stem = (found[1] if found else given.stem).lower()
    beside = {child.name.lower(): child for child in given.parent.iterdir()}
    files = {split: beside.get(f"{stem}_{split}.json") for split in _LISTS}
    if not (found and files["train"]):
        # Without a file of training frames, this one is all there is to train on, whatever it is called.
        files = {"train": given} if found or files["train"] else files | {"train": given}
    return [frame for split, path in files.items() if path for frame in _frames_of(path, split)]


def _frames_of(path: Path, split: str) -> list[Frame]:
    shared = _parsed(path)
    entries = shared.get("frames") if isinstance(shared, dict) else None
    if not isinstance(entries, list) or (not entries and split == "train"):
        raise InputError(
            f"{path}: there is no list of `frames` in it, each with a `file_path` and a `transform_matrix`.\n"
            "Export the poses as Blender, instant-ngp or nerfstudio do, or as a COLMAP model."
        )
    listed = _listed_splits(path, shared) if split == "train" else {}
    unlisted = "none" if _LISTS["train"] in shared and listed else split
    frames = []
    for number, values in enumerate(entries):
        where = f"{path}, frames[{number}]"
        if not isinstance(values, dict) or not isinstance(values.get("file_path"), str):
            raise wrong(where, "a `file_path` is needed")
        name = tidy_path(values["file_path"])
        frames.append(Frame(where, name, values, shared, listed.get(name, unlisted)))
    return frames


def _listed_splits(path: Path, shared: dict[str, Any]) -> dict[str, str]:
    """nerfstudio's lists. A photo that is trained on is never scored, so the first list that has it counts."""
    splits: dict[str, str] = {}
    for split, key in _LISTS.items():
        names = shared.get(key) or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise wrong(path, f"`{key}` should be a list of file paths")
        for name in names:
            splits.setdefault(tidy_path(name), split)
    return splits


def tidy_path(text: str) -> str:
    parts = text.replace("\\", "/").split("/")
    return "/".join(part for number, part in enumerate(parts) if part != "." and (part or number == 0))


def _parsed(path: Path) -> Any:
    if path.stat().st_size > LARGEST_FILE:
        raise wrong(path, f"over {LARGEST_FILE // 10**6} MB, which is too large for a list of poses")
    data = path.read_bytes()
    if sum(data.count(mark) for mark in (b",", b"[", b"{", b":")) > MOST_VALUES:
        raise wrong(path, f"over {MOST_VALUES:,} keys and values, which is too many for a list of poses")
    try:
        with suppress(json.JSONDecodeError):
            return json.loads(data)  # which takes UTF-8, 16 or 32, with or without a byte-order mark
        return json.loads(_strict(data.decode(json.detect_encoding(data))))
    except json.JSONDecodeError as error:
        cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        cause = "the file is empty or cut short" if cut else f"not valid JSON ({error.msg})"
        raise wrong(f"{path}, line {error.lineno}", cause) from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text.\nSave the file as UTF-8, or export it again.") from None
    except (ValueError, RecursionError):
        raise wrong(path, "its numbers are too long, or its lists nested too deep, to be poses") from None


def _strict(text: str) -> str:
    """Without the comments that instant-ngp allows, or the comma that deleting a last frame leaves. Lines stay put."""
    text = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    return _TRAILING_COMMA.sub(lambda found: found[1] or found[2], text)


def wrong(where: object, cause: str) -> InputError:
    return InputError(f"{where}: {cause}.\nCorrect the file, or export it again.")
