"""Chooses which description of a capture to use, and has a word on all else that its folder holds."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from splatapp.capture.images.masks import with_common
from splatapp.capture.images.matching import UnusablePosesError
from splatapp.capture.pose_formats import FoundPoses, find_poses
from splatapp.capture.posed import PosedCapture
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.sfm.record import is_prepared, read_record
from splatapp.capture.source import find_footage
from splatapp.capture.tools.common import LARGEST_FILE
from splatapp.capture.unused import MASKS, POINTS, SPLIT, unused_in
from splatapp.config.options import Config
from splatapp.core.errors import InputError

Described = tuple[FoundPoses, PosedCapture]


def choose_source(given: Path, config: Config) -> Described | Footage:
    """The first poses at `given` that find their photos, or else its footage."""
    if given.is_dir() and (record := read_record(given)) and not record.mapper:
        raise InputError(f"{given}: preparing this capture did not finish.\nRun the same `splat prepare` again.")
    failures: list[tuple[FoundPoses, UnusablePosesError]] = []

    def passed_over() -> list[str]:
        return [f"{x.path} is not used, since {str(error).splitlines()[0]}" for x, error in failures]

    for found in (candidates := find_poses(given, config.capture_rules)):
        try:
            posed = found.format.read(found.root, found.path, config)
        except UnusablePosesError as error:
            failures.append((found, error))
            continue
        # Photos that were renumbered fit most names of the old model, but each then has another's pose.
        with suppress(InputError):
            for other in candidates if posed.photos.missing and config.capture_rules > 1 else ():
                whole = other.format.read(other.root, other.path, config)
                if not whole.photos.missing and len(whole.photos.found) > len(posed.photos.found):
                    failures.append((found, UnusablePosesError(f"{posed.photos.shortfall}.")))
                    return _completed(given, other, whole, passed_over(), config)
        return _completed(given, found, posed, passed_over(), config)
    # The first release posed a folder with another tool's export itself, which must go on working.
    if failures and (given.is_file() or any(found.format.since == 1 for found, _ in failures)):
        raise failures[0][1]
    try:
        footage = find_footage(given, config)
    except InputError as error:
        raise (failures[0][1] if failures else error) from None
    return replace(footage, warnings=(*passed_over(), *footage.warnings))


def _completed(given: Path, found: FoundPoses, posed: PosedCapture, passed: list[str], config: Config) -> Described:
    """With the common mask, and a word on what is not used. That is a warning where it may change the result."""
    posed = replace(
        posed, masks=with_common(posed.masks, posed.photos.found, config.common_mask, config.masks == "empty")
    )
    others, notes, warnings = list[FoundPoses](), [*passed, *posed.notes], list(posed.warnings)
    with suppress(InputError):  # Damage to poses that are not used does no harm.
        others.extend(x for x in find_poses(given) if x.path != found.path)
    for other in others:
        advice = f"To use {other.path.name} instead, give that file." if other.format.accepts_file(other.path) else None
        notes.append(f"The poses come from {found.format.title}. {advice or f'Those in {other.path} are not used.'}")
        warnings += _lost_with(other.path, posed, config)
    if config.lens != "auto" and not (given.is_dir() and is_prepared(given)):
        notes.append("`lens` is for recovering poses, and changes nothing here.")
    masks = [each.path for mask in posed.masks.values() for each in (mask, mask.common) if each]
    used = [found.path, *(x.path for x in others), *posed.sources, *masks, *posed.photos.found.values()]
    with_masks = config.masks != "off" and not any("mask" in text for text in posed.warnings)
    matters = {MASKS, SPLIT} | (set() if len(posed.reconstruction.points) else {POINTS})
    for kind, text in unused_in(found.root, [*used, *filter(None, [config.init])], with_masks=with_masks).items():
        (warnings if kind in matters else notes).append(text)
    return found, replace(posed, notes=tuple(notes), warnings=tuple(warnings))


def _lost_with(other: Path, posed: PosedCapture, config: Config) -> list[str]:
    """A warning if a transforms file that is not used has a split or masks, and the capture has none without it."""
    text = b""
    if other.suffix.lower() == ".json" and not other.name.startswith("reconstruction"):
        with suppress(OSError), other.open("rb") as file:
            text = file.read(LARGEST_FILE)
    lost = [SPLIT] * bool(not posed.test_names and re.search(rb'"(test|val)_(filenames|frames)"', text))
    lost += [MASKS] * (not posed.masks and config.masks != "off" and b'"mask_path"' in text)
    return [f"{other}: it has {' and '.join(lost)} that will not be used. Give that file instead."] * bool(lost)
