"""Poses with the files that they belong to, whichever format they came in."""

from dataclasses import dataclass
from pathlib import Path

from splatapp.capture.images.masks import Mask
from splatapp.capture.images.matching import Matches
from splatapp.capture.model import Model, Skipped


@dataclass(frozen=True, kw_only=True)
class Posed:
    kind: str
    poses: Path
    model: Model
    matches: Matches
    masks: dict[str, Mask]  # by name
    test_names: frozenset[str] = frozenset()
    skipped: tuple[Skipped, ...] = ()  # besides the missing photos
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
