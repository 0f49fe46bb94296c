"""prepare.json: what a capture was prepared from, how far that got, and what became of each photo."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from splatapp.core.errors import InputError
from splatapp.formats.atomic import write_atomically

RECORD_NAME = "prepare.json"


class Record(BaseModel):
    schema_version: Literal[1] = 1
    footage: str  # its digest
    frames: int | None
    upright: bool
    matching: str
    done: list[str] = []  # stages
    photos: int = 0
    mapper: str | None = None  # set last, once the capture is whole
    left_out: dict[str, str] = {}  # the reason, by name
    warnings: list[str] = []

    def write(self, folder: Path) -> None:
        write_atomically(folder / RECORD_NAME, self.model_dump_json(indent=1).encode())


def read_record(folder: Path) -> Record | None:
    path = folder / RECORD_NAME
    if not path.is_file():
        return None
    try:
        return Record.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError:
        raise InputError(
            f"{path}: damaged, or written by a newer splatapp.\nDelete {folder} and prepare it again."
        ) from None
