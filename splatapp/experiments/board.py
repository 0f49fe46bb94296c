"""A run's curves in TensorBoard's format."""

import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from splatapp.formats.curves import CurvePoint

_PREFIX = "events.out.tfevents."
_TAGS = {"loss": "train/loss", "gaussians": "train/gaussians", "psnr": "held_out/psnr", "ssim": "held_out/ssim"}


class Board:
    """tensorboardX's own writer would start a thread and a process queue, which outlive a killed run."""

    def __init__(self, folder: Path, earlier: Sequence[CurvePoint]) -> None:
        """Starts over from the `earlier` points, so no reader shows steps that a resumed run has gone back on."""
        folder.mkdir(exist_ok=True)
        for stale in folder.glob(_PREFIX + "*"):
            with suppress(OSError):  # on Windows, while TensorBoard has it open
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
        with self._path.open("ab") as file:
            for event in events:
                body = event.SerializeToString()
                for part in (struct.pack("<Q", len(body)), body):
                    file.write(part + struct.pack("<I", masked_crc32c(part)))


def _event(point: CurvePoint, wall_time: float) -> Event:
    values = {tag: getattr(point, name) for name, tag in _TAGS.items()}
    scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if value is not None]
    return Event(wall_time=wall_time, step=point.step, summary=Summary(value=scalars))
