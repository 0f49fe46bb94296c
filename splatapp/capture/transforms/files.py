"""Finds and parses transforms.json files, and says which split each frame is in."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyjson5

from splatapp.core.errors import InputError

LARGEST_FILE = 128_000_000  # bytes; a frame takes about a thousand
MOST_VALUES = 10_000_000  # a frame has about 40, and each takes up to 100 bytes once parsed
_DEEPEST_NESTING = 1000
_SPLIT_FILE = re.compile(r"(.*)_(train|val|test)\.json", re.IGNORECASE)
# Python writes each byte of a path that is not UTF-8 as a lone surrogate, whose escape pyjson5 refuses. The group is
# such an escape; the other alternatives pass over an escaped backslash and a whole surrogate pair.
_LONE_SURROGATE = re.compile(r"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|u(d[89a-f][0-9a-f]{2}))", re.IGNORECASE)
_LISTS = {"train": "train_filenames", "test": "test_filenames", "val": "val_filenames"}


@dataclass(frozen=True)
class Frame:
    file: Path
    where: str  # the file and the frame's index, for messages
    path: str  # as written, with forward slashes
    values: dict[str, Any]
    top_level: dict[str, Any]  # the keys that all frames of its file share
    split: str  # train, val, test, or none where the file's lists leave it out


def find_transforms(folder: Path) -> Path | None:
    files = {child.name.lower(): child for child in folder.iterdir() if child.is_file()}
    return files.get("transforms_train.json") or files.get("transforms.json")


def read_frames(given: Path, rules: int) -> list[Frame]:
    """The frames of `given` and of the other splits' files in its folder. Those of the training file come first."""
    found = _SPLIT_FILE.fullmatch(given.name)
    stem = (found[1] if found else given.stem).lower()
    siblings = {child.name.lower(): child for child in given.parent.iterdir()}
    files = {split: siblings.get(f"{stem}_{split}.json") for split in _LISTS}
    if not (found and files["train"]):
        # Without a file of training frames, this one is all there is to train on, whatever it is called.
        files = {"train": given} if found or files["train"] else files | {"train": given}
    return [frame for split, path in files.items() if path for frame in _frames_of(path, split, rules)]


def _frames_of(path: Path, split: str, rules: int) -> list[Frame]:
    top_level = _parse(path)
    entries = top_level.get("frames") if isinstance(top_level, dict) else None
    if not isinstance(entries, list) or (not entries and split == "train"):
        raise InputError(
            f"{path}: there is no list of `frames` in it, each with a `file_path` and a `transform_matrix`.\n"
            "Export the poses as Blender, instant-ngp or nerfstudio do, or as a COLMAP model."
        )
    listed = _listed_splits(path, top_level) if split == "train" else {}
    unlisted = "none" if _LISTS["train"] in top_level and listed else split
    frames = []
    tested = top_level.get("test_frames") if rules > 1 else None  # ScanNet++'s
    lists = {"frames": entries, "test_frames": tested if isinstance(tested, list) else []}
    for key, number, values in ((x, *entry) for x in lists for entry in enumerate(lists[x])):
        where = f"{path}, {key}[{number}]"
        if not isinstance(values, dict) or not isinstance(values.get("file_path"), str):
            raise invalid(where, "a `file_path` is needed")
        name = tidy_path(values["file_path"])
        frames.append(
            Frame(path, where, name, values, top_level, listed.get(name, unlisted) if key == "frames" else "test")
        )
    return frames


def _listed_splits(path: Path, top_level: dict[str, Any]) -> dict[str, str]:
    """The split of each path in nerfstudio's lists. The first list that has it wins, so no training photo is scored."""
    splits: dict[str, str] = {}
    for split, key in _LISTS.items():
        names = top_level.get(key) or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise invalid(path, f"`{key}` should be a list of file paths")
        for name in names:
            splits.setdefault(tidy_path(name), split)
    return splits


def tidy_path(text: str) -> str:
    """The path with forward slashes, and without `.` parts or doubled slashes."""
    parts = text.replace("\\", "/").split("/")
    return "/".join(part for number, part in enumerate(parts) if part != "." and (part or number == 0))


def _parse(path: Path) -> Any:
    """Parse as JSON5, because instant-ngp allows comments, and deleting a last frame leaves a trailing comma."""
    if path.stat().st_size > LARGEST_FILE:
        raise invalid(path, f"over {LARGEST_FILE // 10**6} MB, which is too large for a list of poses")
    data = path.read_bytes()
    if sum(data.count(mark) for mark in (b",", b"[", b"{", b":")) > MOST_VALUES:
        raise invalid(path, f"over {MOST_VALUES:,} keys and values, which is too many for a list of poses")
    try:
        text = data.decode(json.detect_encoding(data), "surrogatepass")  # UTF-8, 16 or 32, with or without a BOM
        text = _LONE_SURROGATE.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], text)
        return pyjson5.decode(text, maxdepth=_DEEPEST_NESTING)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text.\nSave the file as UTF-8, or export it again.") from None
    except pyjson5.Json5NestingTooDeep:
        raise invalid(path, "its lists are nested too deep to be poses") from None
    except pyjson5.Json5DecoderException as error:
        raise _syntax_error(path, text, error) from None


def _syntax_error(path: Path, text: str, error: pyjson5.Json5DecoderException) -> InputError:
    """Name the line of the fault. pyjson5 gives its position only in words, counting characters from 1."""
    message = error.message or ""
    near = re.search(r"near (\d+)", message)
    position = int(near[1]) if near else 0
    # A malformed number, or a string that runs past the end of its line, is reported as the end of the file too.
    bad_value = re.search("NumericLiteral|string", message) and re.search(r"[\n}]", text[position:].rstrip())
    if isinstance(error, pyjson5.Json5EOF) and not bad_value:
        position, cause = len(text), "the file is empty or cut short"
    else:
        # For text that follows the data, the position given is the end of the data.
        is_extra = isinstance(error, pyjson5.Json5ExtraData)
        position = len(text) - len(text[position:].lstrip()) if is_extra else position - 1
        cause = f"not valid JSON, near {text[max(0, position - 20) : position + 20].strip()!r}"
    line = text.count("\n", 0, position) + 1
    return invalid(f"{path}, line {line}", cause)


def invalid(where: object, cause: str) -> InputError:
    return InputError(f"{where}: {cause}.\nCorrect the file, or export it again.")
