"""Where what is derived from captures is kept."""

import os
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "SPLATAPP_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("splatapp", appauthor=False)).expanduser()


def is_inside(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())
