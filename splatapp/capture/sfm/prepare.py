"""Turns footage into a COLMAP capture, stage by stage. A stage that has finished is never run again."""

import hashlib
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import psutil

from splatapp.capture.sfm.additions import refuse_added_photos, refuse_added_poses
from splatapp.capture.sfm.child import require_pycolmap, run_stage
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.sfm.mapping import best_mapping, forget_mappings
from splatapp.capture.sfm.pairs import choose_matching
from splatapp.capture.sfm.record import PrepareRecord, is_prepared, locked, read_record
from splatapp.capture.sfm.staging import Stager
from splatapp.capture.sfm.survey import Survey, survey_footage
from splatapp.capture.sfm.vetting import is_enough
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, Warn
from splatapp.system.atomic import write_atomically
from splatapp.system.cores import available_cores
from splatapp.system.folders import CACHE_VARIABLE, cache_folder, is_inside

_WORK = ".work"
_BYTES_PER_THREAD = 1 << 30  # the memory needed to find the features of one working copy
_SIMILAR_PHOTOS_IN_VIDEO, _SIMILAR_PHOTOS = 5, 20  # photos and several videos need more, as they are in no order


def cached_capture(footage: Footage, config: Config) -> Path:
    """The cache's folder for this footage. Its name depends on contents and options, and not on any path."""

    def named(key: str) -> Path:
        return cache_folder() / "captures" / hashlib.sha256(key.encode()).hexdigest()[:24]

    frames = config.frames if footage.is_video else None
    first = named(key := f"{footage.digest()} {frames} {config.matching} {config.exif_rotation == 'ignore'}")
    if config.capture_rules == 1:
        return first
    # What the first release recovered still serves, where it was right. New runs then have the old ones' coordinates.
    if config.lens == "auto" and is_prepared(first) and survey_footage(footage, config).is_plain:
        return first
    return named(f"{key} {config.lens} {float(config.tripod)}")


def prepare_capture(
    given: Path, footage: Footage, out: Path, config: Config, progress: Progress, warn: Warn = lambda _: None
) -> None:
    """Run the SfM stages that `out` still lacks. `given` is the path that the user gave for the footage.

    `warn` hears at once what the prepared capture will warn of when it is opened.
    """
    if given.is_dir() and is_inside(out, given):
        fix = f"Set {CACHE_VARIABLE} to a folder" if is_inside(out, cache_folder()) else "Choose one"
        raise InputError(f"{out}: this is inside the input, which is never written to.\n{fix} outside {given}.")
    if is_inside(given, out):
        raise InputError(f"{out}: this holds the input, which is never written to.\nChoose a new folder.")
    survey = survey_footage(footage, config)
    wanted = PrepareRecord(
        footage=footage.digest(),
        frames=survey.count if footage.is_video else None,
        upright=config.exif_rotation != "ignore",
        matching=choose_matching(config.matching, survey.count, footage.is_video),
        lens=config.lens,
        tripod=config.tripod,
        warnings=survey.warnings,
    )
    for warning in survey.warnings:
        warn(warning)
    threads, work = config.threads or available_cores(), out / _WORK
    with locked(out, progress):
        record = _resumed(out, wanted, survey.is_plain or config.capture_rules == 1)
        if record.mapper:
            return
        require_pycolmap(given)
        refuse_added_poses(out, work)
        if "photos" not in record.done:
            refuse_added_photos(out, work / "photos.json")
        shutil.rmtree(out / "sparse", ignore_errors=True)
        record.write(out)

        def finished(stage: str) -> None:
            record.done.append(stage)
            record.write(out)

        if "photos" not in record.done:
            record.photos = _stage_footage(footage, survey, config.tripod, out, threads, progress)
            finished("photos")
        _write_job(work, record, len(survey.videos) == 1, threads)
        for stage, label in (("features", "Finding features"), ("matches", "Matching photos")):
            if stage not in record.done:
                run_stage(stage, work, threads, label, progress)
                finished(stage)
        mapped = best_mapping(work, record.photos, config.lens == "auto", threads, progress)
        record.left_out = mapped.left_out
        if not is_enough(record.photos - len(record.left_out), record.photos):
            raise InputError(_failure_message(given, record, survey))
        shutil.copytree(work / mapped.folder, out / "sparse" / "0")
        record.mapper = mapped.mapper
        finished("poses")
        shutil.rmtree(work, ignore_errors=True)


def _stage_footage(footage: Footage, survey: Survey, tripod: float, out: Path, threads: int, progress: Progress) -> int:
    def clear() -> None:
        for name in ("images", "masks", _WORK):
            shutil.rmtree(out / name, ignore_errors=True)

    clear()
    try:
        stager = Stager(footage, survey, tripod, out, out / _WORK)
        staged = stager.stage_videos(progress) if footage.is_video else stager.stage_photos(threads, progress)
    except (InputError, OSError):
        clear()  # corrected footage is cached under another name, so these copies would never be removed
        raise
    write_atomically(out / _WORK / "photos.json", json.dumps([asdict(photo) for photo in staged]).encode())
    return len(staged)


def _resumed(out: Path, wanted: PrepareRecord, was_right: bool) -> PrepareRecord:
    """The record to continue from: the one in `out`, less the stages that new options invalidate, or else `wanted`.

    `was_right` says whether the first release, whose records name no lens, read such footage rightly.
    """
    existing = read_record(out)
    if existing is None:
        return wanted
    same_photos = all(
        getattr(existing, x) == getattr(wanted, x) for x in ("footage", "frames", "upright", "lens", "tripod")
    )
    is_outdated = not was_right and "lens" not in existing.model_fields_set
    if existing.mapper and is_outdated:
        raise InputError(
            f"{out}: an earlier splatapp prepared this, and misread the lens or the colour of such footage.\n"
            "Choose another folder, or delete this one."
        )
    if existing.mapper:
        if same_photos and existing.matching == wanted.matching:
            return existing
        cause = "with other options" if existing.footage == wanted.footage else "from another input"
        raise InputError(f"{out}: this holds a capture prepared {cause}.\nChoose another folder, or delete this one.")
    if is_outdated or not same_photos or not (out / _WORK / "photos.json").is_file():
        return wanted
    if existing.matching != wanted.matching:
        existing.matching, existing.done = wanted.matching, [stage for stage in existing.done if stage != "matches"]
        forget_mappings(out / _WORK)
    return existing


def _write_job(work: Path, record: PrepareRecord, is_one_video: bool, threads: int) -> None:
    job = {
        "photos": json.loads((work / "photos.json").read_bytes()),
        "matching": record.matching,
        "similar_photos": _SIMILAR_PHOTOS_IN_VIDEO if is_one_video else _SIMILAR_PHOTOS,
        "threads": threads,
        "feature_threads": max(1, min(threads, psutil.virtual_memory().available // _BYTES_PER_THREAD)),
    }
    write_atomically(work / "job.json", json.dumps(job).encode())


def _failure_message(given: Path, record: PrepareRecord, survey: Survey) -> str:
    kinds = sorted({optics.kind for optics in survey.optics.values()} - {"ordinary"})
    options = ["more --frames"] * bool(record.frames) + ["--matching exhaustive"] * (record.matching != "exhaustive")
    return (
        f"{given}: only {record.photos - len(record.left_out)} of {record.photos} photos could be posed.\n"
        "Walk around the subject in small steps instead of turning on the spot, so that each part is in three photos "
        "or more. Keep it still and sharp, and avoid blank or shiny surfaces."
        + (f" Or try `splat prepare` with {' or '.join(options)}." if options else "")
        + (f" The lens was taken to be {kinds[0]}. If it is not, set `lens` to ordinary." if kinds else "")
    )
