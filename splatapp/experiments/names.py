"""Turns users' names and option values into text that is safe to show, and into file names."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_LONGEST = 100  # In bytes. It leaves room for a suffix, within Windows's limit on a whole path.
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def as_text(value: Any) -> str:
    """An option's value as it would be typed."""
    if isinstance(value, str | Path):
        return str(value)
    return f"{value:.12g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def printable(text: str) -> str:
    """`text` with its line breaks, escape codes and invalid bytes written as backslash escapes."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def path_labels(paths: Sequence[Path]) -> list[str]:
    """The shortest ending of each path that tells it from the others."""
    distinct = set(paths)
    labels: dict[Path, str] = {}
    for length in range(1, max((len(path.parts) for path in distinct), default=0) + 1):
        counts = Counter(path.parts[-length:] for path in distinct)
        for path in distinct - labels.keys():
            if counts[path.parts[-length:]] == 1:
                labels[path] = Path(*path.parts[-length:]).as_posix()
    return [labels[path] for path in paths]


def file_names(names: Sequence[str]) -> list[str]:
    """A file name for each of `names` that every system accepts, and that is distinct even where case is ignored."""
    safe = [re.sub(r"[^\w.+-]+", "-", name).lstrip(".-").rstrip(".") for name in names]
    counts = Counter(name.casefold() for name in safe)

    def is_usable(short: str) -> bool:
        fits = 0 < len(short.encode()) <= _LONGEST
        return fits and counts[short.casefold()] == 1 and not _WINDOWS_DEVICES.fullmatch(short)

    return [short if is_usable(short) else _with_digest(short, name) for short, name in zip(safe, names, strict=True)]


def _with_digest(short: str, name: str) -> str:
    """The start of `short`, made unique by a checksum of the original `name`."""
    start = short.encode()[: _LONGEST - 9].decode(errors="ignore")
    digest = f"{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    return f"{start}-{digest}" if start and not _WINDOWS_DEVICES.fullmatch(start) else digest
