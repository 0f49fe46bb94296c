"""Writes a run's curves in TensorBoard's format."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter, register_writer_factory

from splatapp.formats.curves import CurvePoint
from splatapp.runs.ownership import own_event_files

_PREFIX = "events.out.tfevents."
_APPEND = "splatapp-append"  # tensorboardX chooses how to open a path by such a prefix.
_TAGS = {"loss": "train/loss", "gaussians": "train/gaussians", "psnr": "held_out/psnr", "ssim": "held_out/ssim"}


class _AppendingOpener:
    """Makes a RecordWriter append, so that closing it is enough to show TensorBoard a point.

    A writer that stayed open would need its `flush`, which makes training wait for the disk.
    """

    def open(self, location: str) -> BinaryIO:
        return Path(location.removeprefix(f"{_APPEND}:")).open("ab")


register_writer_factory(_APPEND, _AppendingOpener())


class TensorBoardWriter:
    """Writes one event file. A point is readable when `add` returns, and a full disk raises OSError there.

    tensorboardX's SummaryWriter would write on a thread and through a process queue, which outlives a killed run.
    """

    def __init__(self, folder: Path, earlier: Sequence[CurvePoint]) -> None:
        """Replaces the folder's curves by `earlier`, so that TensorBoard drops the steps that a resume will redo."""
        folder.mkdir(exist_ok=True)
        for stale in own_event_files(folder):
            with suppress(OSError):  # Windows refuses while TensorBoard has the file open.
                stale.unlink()
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._path = folder / f"{_PREFIX}{seconds}.{nanoseconds:09d}"
        began = time.time() - (earlier[-1].seconds if earlier else 0)
        self._append(
            Event(wall_time=began, file_version="brain.Event:2"),
            Event(wall_time=began, step=0, session_log=SessionLog(status=SessionLog.START)),
            *(_event(point, began + point.seconds) for point in earlier),
        )

    def add(self, point: CurvePoint) -> None:
        self._append(_event(point, time.time()))

    def _append(self, *events: Event) -> None:
        with closing(RecordWriter(f"{_APPEND}:{self._path}")) as records:
            for event in events:
                records.write(event.SerializeToString())


def _event(point: CurvePoint, wall_time: float) -> Event:
    values = {tag: getattr(point, name) for name, tag in _TAGS.items()}
    scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if value is not None]
    return Event(wall_time=wall_time, step=point.step, summary=Summary(value=scalars))
