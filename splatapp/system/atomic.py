"""Files that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from splatapp.core.errors import InputError

PARTIAL_SUFFIX = ".partial"


def prepare_output(path: Path) -> None:
    """Make the folder for a file that the user asked for, and learn before any long work whether it can be written."""
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Give the name of a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        cause = "part of the path is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{path}: cannot be written: {cause}. Choose another place.") from None


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    with atomic_path(path) as partial, partial.open("wb") as file:
        yield file


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces the real one afterwards, for libraries that open the file themselves."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with failures_naming(path):
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink(missing_ok=True)
    sync_folder(path.parent)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An empty, hidden folder for the work of whoever has claimed `path`. One that a killed command left is cleared."""
    scratch = path.absolute().with_name(f".{path.name}{PARTIAL_SUFFIX}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def failures_naming(path: Path) -> Iterator[None]:
    """Adds the file's name to an error that lacks one, as that of a write to a full disk does."""
    try:
        yield
    except OSError as error:
        if error.filename or error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def sync_folder(folder: Path) -> None:
    """Make a rename outlast a power cut, where folders can be synced: not on Windows or some network disks."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
