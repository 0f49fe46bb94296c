"""Runs the mappers, and runs them again with other lenses if the first ones fit badly."""

import json
from pathlib import Path
from typing import NamedTuple

from splatapp.capture.sfm.child import ColmapError, run_stage
from splatapp.capture.sfm.lenses import Fit, second_guesses
from splatapp.capture.sfm.vetting import is_enough
from splatapp.core.progress import Progress
from splatapp.system.atomic import write_atomically

_GOOD_SHARE = 0.9  # if the global mapper registers a smaller share, the incremental one is tried too
_LABELS = {"global": "Recovering poses", "incremental": "Recovering poses one by one"}
_AGAIN = "again-"


class Mapped(NamedTuple):
    folder: str  # of the model, in the working folder
    left_out: dict[str, str]  # why, by name
    observations: int
    guessed: dict[str, Fit]
    fitted: dict[str, Fit]

    @property
    def mapper(self) -> str:
        return self.folder.removeprefix(_AGAIN)


def best_mapping(work: Path, photos: int, may_swap_lens: bool, threads: int, progress: Progress) -> Mapped:
    first = _mapped(work, "", photos, threads, progress)
    failed = not is_enough(photos - len(first.left_out), photos)
    if not (changed := second_guesses(first.guessed, first.fitted, failed, may_swap_lens)):
        return first
    try:
        if not (work / "again.db").is_file():
            write_atomically(work / "lenses.json", json.dumps(changed).encode())
            run_stage("lenses", work, threads, "Checking the matches with another lens", progress)
        second = _mapped(work, _AGAIN, photos, threads, progress)
    except ColmapError:
        return first
    return max(first, second, key=lambda x: (is_enough(photos - len(x.left_out), photos), x.observations))


def forget_mappings(work: Path) -> None:
    for name in ("again.db", *(f"{attempt}{mapper}.json" for attempt in ("", _AGAIN) for mapper in _LABELS)):
        (work / name).unlink(missing_ok=True)


def _mapped(work: Path, attempt: str, photos: int, threads: int, progress: Progress) -> Mapped:
    """By the mapper that registers the most photos."""
    results: list[Mapped] = []
    for mapper, label in _LABELS.items():
        stage = attempt + mapper
        try:
            if not ((work / f"{stage}.json").is_file() and (work / f"{stage}.fit").is_file()):
                run_stage(stage, work, threads, label, progress)
        except ColmapError:
            if mapper == "incremental" and not results:
                raise
            continue
        left_out, (observations, *cameras) = (
            json.loads((work / f"{stage}{x}").read_bytes()) for x in (".json", ".fit")
        )
        guessed, fitted = ({key: Fit(*fit) for key, fit in each.items()} for each in cameras)
        results.append(Mapped(stage, left_out, observations, guessed, fitted))
        if photos - len(left_out) >= _GOOD_SHARE * photos:
            break
    return min(results, key=lambda result: len(result.left_out))
