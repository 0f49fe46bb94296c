"""Tells the files that splatapp wrote from those of the user or another program that have the same names.

It goes by content, since runs hold no list of their files.
"""

import json
import re
from contextlib import suppress
from itertools import count
from pathlib import Path

from splatapp.config.files import Options, merge_options, read_options, to_yaml
from splatapp.config.resume import recipe_differences, with_later_options
from splatapp.config.yaml_nodes import entries, read_nodes
from splatapp.core.errors import InputError
from splatapp.formats.checkpoint import MANIFEST
from splatapp.system.atomic import write_atomically

_FEWEST_STORED_OPTIONS = 40  # a run's config has every option, and the oldest has 41
_HEAD_BYTES = 4096


def begins_with(path: Path, pattern: bytes) -> bool:
    """Whether the start of a file matches. An empty file does, because replacing it loses nothing."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        return not head or re.match(pattern, head, re.DOTALL) is not None
    return False


def is_stored_config(path: Path) -> bool:
    """Whether a file is a config as training writes it, even if it has been edited or copied since."""
    with suppress(InputError):
        root = read_nodes(path)
        keys = entries(root, "options") if root else {}
        return "schema_version" in keys and len(keys) > _FEWEST_STORED_OPTIONS
    return False


def is_unedited_config(path: Path, checkpoints: list[Path]) -> bool:
    """Whether a stored config has no line of the user's, and the recipe of one of its run's checkpoints."""
    with suppress(InputError, OSError, ValueError, LookupError, TypeError):
        stored = merge_options(Options(str(path), with_later_options({})), read_options(path))
        if set(path.read_text(encoding="utf-8").splitlines()) <= set(to_yaml(stored).splitlines()):
            for folder in checkpoints:
                trained = json.loads((folder / MANIFEST).read_bytes())["state"]["config"]
                if not recipe_differences(stored, merge_options(Options(str(folder), with_later_options(trained)))):
                    return True
    return False


def own_event_files(folder: Path) -> list[Path]:
    """Our TensorBoard files. Those of TensorBoard's own writers have a host's name after the seconds."""
    return [path for path in folder.glob("events.*") if re.fullmatch(r"events\.out\.tfevents\.\d+\.\d{9}", path.name)]


def set_aside(path: Path) -> Path:
    """Copies a file that the user may have edited to a free name beside it, before it is replaced."""
    content = path.read_bytes()
    for number in count(1):
        copy = path.with_name(f"{path.stem}.kept-{number}{path.suffix}")
        if not copy.exists():
            write_atomically(copy, content)
        if copy.is_file() and copy.read_bytes() == content:
            break
    return copy
