"""Engines that can take a step without the host: buffers have a capacity, and counts stay on the device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.render.engine import Channel, Engine, Frame, Projection

Replay = Callable[[], Tensor]


class Capacity(NamedTuple):
    """What one view has room for, or what it needs."""

    splats: int
    pairs: int  # of a splat and a tile in its box


class Recorder(ABC):
    """Records the work that a function queues on the device, so that one call can queue all of it again."""

    @abstractmethod
    def capture(self, work: Callable[[], Tensor]) -> Replay:
        """Changes nothing on the device. Each replay uses the same memory, and returns the same tensor.

        Replays share their working memory, so the next one of any of them may overwrite that tensor.
        """

    @abstractmethod
    def is_memory_short(self) -> bool:
        """Whether the work between steps may need the memory that replays hold."""


class BoundedEngine(Engine):
    """These methods never wait for the device, and take from the host only sizes and settings.

    Their results are those of `project` and `rasterise`, bit for bit, whatever the capacity, if it is enough.
    """

    @abstractmethod
    def pack_cameras(self, cameras: Sequence[Camera], antialiased: bool) -> np.ndarray:
        """[B, K] for `project_within`."""

    @abstractmethod
    def project_within(self, params: Tensor, cameras: Tensor, sh_degree: int, capacity: int) -> Projection:
        """Each segment has `capacity` rows, at most `len(params)`, and `Projection.counts` says how many are in use.

        The others are padding: rows of zeros, for distinct Gaussians that the camera does not see. Their gradients
        are zero.
        """

    @abstractmethod
    def rasterise_within(
        self, splats2d: Tensor, ids: Tensor, size: tuple[int, int], background: Tensor, channels: Channel, capacity: int
    ) -> tuple[Frame, Any, Tensor]:
        """For an image of `size` (width, height) over `background` [3]. Also returns how many pairs [] it needed."""

    @abstractmethod
    def recorder(self) -> Recorder | None:
        """A new one; None on a device that cannot record."""
