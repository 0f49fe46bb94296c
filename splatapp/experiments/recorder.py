"""Listens to a run, and writes its TensorBoard curves and its report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from splatapp.core.progress import Warn
from splatapp.formats.curves import read_curves
from splatapp.runs.folder import RunFolder
from splatapp.train.events import Began, Event, Finished, Recorded

if TYPE_CHECKING:
    from splatapp.experiments.board import TensorBoardWriter


class Recorder:
    """A `Listener` for rank 0. It touches the run folder only once training has begun or finished there."""

    def __init__(self, run: Path, warn: Warn) -> None:
        self._folder, self._warn = RunFolder(run), warn
        self._writer: TensorBoardWriter | None = None
        self._trained = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Began):
            self._trained = True
            with self._warning_on_failure(self._folder.tensorboard):
                from splatapp.experiments.board import TensorBoardWriter

                earlier = [point for point in read_curves(self._folder.curves) if point.step <= event.step]
                self._writer = TensorBoardWriter(self._folder.tensorboard, earlier)
        elif isinstance(event, Recorded) and self._writer:
            with self._warning_on_failure(self._folder.tensorboard):
                self._writer.add(event.point)
        elif isinstance(event, Finished):
            with self._warning_on_failure(self._folder.report):
                if self._trained or not self._folder.report.exists():
                    from splatapp.experiments.report.page import write_report

                    write_report(self._folder.path, self._warn, event.findings)

    @contextmanager
    def _warning_on_failure(self, path: Path) -> Iterator[None]:
        """Turns a failure to write `path` into one warning, because it must not end training."""
        try:
            yield
        except Exception as error:
            self._writer = None
            cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error) or repr(error)
            self._warn(f"{path}: not written: {cause.splitlines()[0].rstrip('.')}. The model is not affected.")
