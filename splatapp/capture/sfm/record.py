"""prepare.json: what a capture was prepared from, how far that got, and what became of each photo."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from splatapp.core.errors import InputError
from splatapp.core.progress import Progress
from splatapp.system.atomic import PARTIAL_SUFFIX, write_atomically

RECORD_NAME = "prepare.json"
_LOCK = ".lock"


class PrepareRecord(BaseModel):
    schema_version: Literal[1] = 1
    footage: str  # the digest of the photos or the video
    frames: int | None
    upright: bool
    matching: str
    lens: str = "auto"
    tripod: float = 0.0
    done: list[str] = []  # the stages that have finished
    photos: int = 0
    mapper: str | None = None  # set last, so it marks a finished capture
    left_out: dict[str, str] = {}  # why each photo has no pose, by name
    warnings: list[str] = []

    def write(self, folder: Path) -> None:
        write_atomically(folder / RECORD_NAME, self.model_dump_json(indent=1).encode())


def read_record(folder: Path) -> PrepareRecord | None:
    path = folder / RECORD_NAME
    if not path.is_file():
        return None
    try:
        return PrepareRecord.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError:
        raise InputError(
            f"{path}: damaged, or written by a newer splatapp.\nDelete {folder} and prepare it again."
        ) from None


def is_prepared(folder: Path) -> bool:
    record = read_record(folder)
    return bool(record and record.mapper)


@contextmanager
def locked(out: Path, progress: Progress) -> Iterator[None]:
    """Lock `out` for preparing, after waiting for any other process that holds it."""
    ours = {_LOCK, RECORD_NAME + PARTIAL_SUFFIX, ".DS_Store"}
    held = {child.name for child in out.iterdir()} - ours if out.is_dir() else set()
    if out.is_file() or (held and not (out / RECORD_NAME).is_file()):
        raise InputError(f"{out}: not empty, and not a prepared capture.\nChoose a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / _LOCK)
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(timeout=0.5)
        if not lock.is_locked:
            progress("Waiting for another run that is preparing this capture", 0, 0)
    try:
        yield
    finally:
        lock.release()
