"""References to a user's loss or strategy, which are written `file.py:Name`."""

import re
from pathlib import Path

# In place of the file, where Python passed an object. The run can then be resumed only by passing one again.
OBJECT = "<object>"


def split_plugin(reference: str) -> tuple[Path, str]:
    """The file and the class name in `file.py:Name`. Raises ValueError for any other form."""
    file, _, name = reference.rpartition(":")
    if not ((file.endswith(".py") or file == OBJECT) and name.isidentifier()):
        raise ValueError("it should name a file and a class in it, as file.py:Name")
    return Path(file), name


def same_plugin(one: object, other: object) -> bool:
    """Whether two references have the same file name and class name, even if the files are in different folders."""
    return re.split(r"[/\\]", str(one))[-1] == re.split(r"[/\\]", str(other))[-1]
