"""Turns footage into a COLMAP capture, stage by stage. A stage that has finished is never run again."""

import hashlib
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import psutil

from splatapp.capture.images.decode import read_header
from splatapp.capture.sfm.additions import refuse_added_photos, refuse_added_poses
from splatapp.capture.sfm.child import ColmapError, require_pycolmap, run_stage
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.sfm.pairs import choose_matching
from splatapp.capture.sfm.record import PrepareRecord, locked, read_record
from splatapp.capture.sfm.staging import stage_photos, stage_video
from splatapp.capture.sfm.vetting import is_enough
from splatapp.capture.video.frames import VideoInfo, probe_video
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress
from splatapp.system.atomic import write_atomically
from splatapp.system.cores import available_cores
from splatapp.system.folders import CACHE_VARIABLE, cache_folder, is_inside

_WORK = ".work"
_BYTES_PER_THREAD = 1 << 30  # the memory needed to find the features of one working copy
_SIMILAR_PHOTOS_IN_VIDEO, _SIMILAR_PHOTOS = 5, 20  # photos need more, as they may be in no order
_GOOD_SHARE = 0.9  # if the global mapper registers a smaller share, the incremental one is tried too


def cached_capture(footage: Footage, config: Config) -> Path:
    """The cache's folder for this footage. Its name depends on contents and options, and not on any path."""
    frames = config.frames if footage.is_video else None
    key = f"{footage.digest()} {frames} {config.matching} {config.exif_rotation == 'ignore'}"
    return cache_folder() / "captures" / hashlib.sha256(key.encode()).hexdigest()[:24]


def prepare_capture(given: Path, footage: Footage, out: Path, config: Config, progress: Progress) -> None:
    """Run the SfM stages that `out` still lacks. `given` is the path that the user gave for the footage."""
    if given.is_dir() and is_inside(out, given):
        fix = f"Set {CACHE_VARIABLE} to a folder" if is_inside(out, cache_folder()) else "Choose one"
        raise InputError(f"{out}: this is inside the input, which is never written to.\n{fix} outside {given}.")
    if is_inside(given, out):
        raise InputError(f"{out}: this holds the input, which is never written to.\nChoose a new folder.")
    video = probe_video(footage.path) if footage.is_video else None
    for name in footage.names:
        read_header(footage.path / name)
    count = video.frames_to_take(config.frames) if video else len(footage.names)
    wanted = PrepareRecord(
        footage=footage.digest(),
        frames=count if video else None,
        upright=config.exif_rotation != "ignore",
        matching=choose_matching(config.matching, count, footage.is_video),
    )
    threads, work = config.threads or available_cores(), out / _WORK
    with locked(out, progress):
        record = _resumed(out, wanted)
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
            _stage_footage(footage, video, record, out, threads, progress)
            finished("photos")
        _write_job(work, record, threads)
        for stage, label in (("features", "Finding features"), ("matches", "Matching photos")):
            if stage not in record.done:
                run_stage(stage, work, threads, label, progress)
                finished(stage)
        mapper, record.left_out = _map(work, record.photos, threads, progress)
        if not is_enough(record.photos - len(record.left_out), record.photos):
            raise InputError(_failure_message(given, record))
        shutil.copytree(work / mapper, out / "sparse" / "0")
        record.mapper = mapper
        finished("poses")
        shutil.rmtree(work, ignore_errors=True)


def _stage_footage(
    footage: Footage, video: VideoInfo | None, record: PrepareRecord, out: Path, threads: int, progress: Progress
) -> None:
    def clear() -> None:
        for name in ("images", "masks", _WORK):
            shutil.rmtree(out / name, ignore_errors=True)

    clear()
    try:
        if video:
            staged = stage_video(footage.path, video, record.frames or video.frames, out, out / _WORK, progress)
        else:
            staged = stage_photos(footage, record.upright, out, out / _WORK, threads, progress)
    except (InputError, OSError):
        clear()  # corrected footage is cached under another name, so these copies would never be removed
        raise
    write_atomically(out / _WORK / "photos.json", json.dumps([asdict(photo) for photo in staged]).encode())
    record.photos = len(staged)
    if video and video.is_hdr:
        record.warnings = ["the video is HDR, so its colours will look flat. Export it as SDR to avoid that."]


def _resumed(out: Path, wanted: PrepareRecord) -> PrepareRecord:
    """The record to continue from: the one in `out`, less the stages that new options invalidate, or else `wanted`."""
    existing = read_record(out)
    if existing is None:
        return wanted
    same_photos = (existing.footage, existing.frames, existing.upright) == (
        wanted.footage,
        wanted.frames,
        wanted.upright,
    )
    if existing.mapper:
        if same_photos and existing.matching == wanted.matching:
            return existing
        cause = "with other options" if existing.footage == wanted.footage else "from another input"
        raise InputError(f"{out}: this holds a capture prepared {cause}.\nChoose another folder, or delete this one.")
    if not same_photos or not (out / _WORK / "photos.json").is_file():
        return wanted
    if existing.matching != wanted.matching:
        existing.matching, existing.done = wanted.matching, [stage for stage in existing.done if stage != "matches"]
        for mapper in ("global", "incremental"):
            (out / _WORK / f"{mapper}.json").unlink(missing_ok=True)
    return existing


def _write_job(work: Path, record: PrepareRecord, threads: int) -> None:
    job = {
        "photos": json.loads((work / "photos.json").read_bytes()),
        "matching": record.matching,
        "similar_photos": _SIMILAR_PHOTOS_IN_VIDEO if record.frames else _SIMILAR_PHOTOS,
        "threads": threads,
        "feature_threads": max(1, min(threads, psutil.virtual_memory().available // _BYTES_PER_THREAD)),
    }
    write_atomically(work / "job.json", json.dumps(job).encode())


def _map(work: Path, photos: int, threads: int, progress: Progress) -> tuple[str, dict[str, str]]:
    """Run the mappers. Returns the one that registered the most photos, and why it left each other photo out."""
    results: dict[str, dict[str, str]] = {}
    for mapper, label in (("global", "Recovering poses"), ("incremental", "Recovering poses one by one")):
        try:
            if not (work / f"{mapper}.json").is_file():
                run_stage(mapper, work, threads, label, progress)
        except ColmapError:
            if mapper == "incremental" and not results:
                raise
            continue
        results[mapper] = json.loads((work / f"{mapper}.json").read_bytes())
        if photos - len(results[mapper]) >= _GOOD_SHARE * photos:
            break
    return min(results.items(), key=lambda result: len(result[1]))


def _failure_message(given: Path, record: PrepareRecord) -> str:
    options = ["more --frames"] * bool(record.frames) + ["--matching exhaustive"] * (record.matching != "exhaustive")
    return (
        f"{given}: only {record.photos - len(record.left_out)} of {record.photos} photos could be posed.\n"
        "Walk around the subject in small steps instead of turning on the spot, so that each part is in three photos "
        "or more. Keep it still and sharp, and avoid blank or shiny surfaces."
        + (f" Or try `splat prepare` with {' or '.join(options)}." if options else "")
    )
