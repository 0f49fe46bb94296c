"""Reads and writes splat files, by extension."""

from pathlib import Path

from splatapp.core.model import Model
from splatapp.core.progress import Warn


def read_splat_file(path: Path, warn: Warn) -> Model:
    raise NotImplementedError
