"""Reserves the name of a result, before the long work of making it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from splatapp.core.errors import InputError
from splatapp.system.atomic import prepare_output


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Makes the file's folder, and removes it if it stays empty. Two writers would mix their bytes in one partial file.

    The system holds the lock, so a killed command blocks nobody, and the next one clears what it left.
    """
    with ExitStack() as undo:
        for folder in reversed(path.parents):
            if not folder.exists():
                undo.callback(_remove_if_empty, folder)
        prepare_output(path)
        lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0)
        try:
            with suppress(NotImplementedError):  # a cluster file system without locks
                lock.acquire()
        except Timeout:
            raise InputError(f"{path}: another command is writing this. Wait for it, or give another name.") from None
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows, releasing removes it
                Path(lock.lock_file).unlink()
            lock.release()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
