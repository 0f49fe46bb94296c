"""The cache folder, and the paths that a run stores."""

import os
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "SPLATAPP_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("splatapp", appauthor=False)).expanduser()


def located(path: Path) -> Path:
    """The absolute path, to be stored. A link to a file is not followed: its name and its neighbours matter."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def is_inside(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())
