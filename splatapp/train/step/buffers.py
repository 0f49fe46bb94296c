"""The two ways in which a step can size its buffers."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from splatapp.render.bounded import BoundedEngine, Capacity
from splatapp.render.engine import Channel, Engine, Frame, Projection
from splatapp.train.step.exchange import Arrival
from splatapp.train.step.inputs import StepInputs


class Buffers(ABC):
    """Each instance serves one step."""

    @abstractmethod
    def project(self, params: Tensor, inputs: StepInputs) -> Projection: ...

    @abstractmethod
    def rasterise(self, arrival: Arrival, inputs: StepInputs, channels: Channel) -> tuple[Frame, Any]: ...

    def usage(self) -> Tensor | None:
        """[3] int64, after the last view: whether the step has to be taken again, and the `Capacity` that it needs."""
        return None


class ExactBuffers(Buffers):
    """They hold what is needed. A GPU is waited for to learn that, once for the batch and once for each view."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def project(self, params: Tensor, inputs: StepInputs) -> Projection:
        settings = inputs.settings
        return self._engine.project(params, inputs.batch.cameras, settings.sh_degree, antialiased=settings.antialiased)

    def rasterise(self, arrival: Arrival, inputs: StepInputs, channels: Channel) -> tuple[Frame, Any]:
        camera, background = inputs.batch.cameras[arrival.item], inputs.photos[arrival.item].background
        return self._engine.rasterise(arrival.splats2d, arrival.ids, camera, background, channels=channels)


class BoundedBuffers(Buffers):
    """They have a capacity, so nothing is waited for."""

    def __init__(self, engine: BoundedEngine, capacity: Capacity, overflowed: Tensor) -> None:
        """`overflowed` [] bool stays set once a step overflows, so that the steps queued behind it change nothing."""
        self._engine, self._capacity, self._overflowed = engine, capacity, overflowed
        self._splats: list[Tensor] = []
        self._pairs: list[Tensor] = []

    def project(self, params: Tensor, inputs: StepInputs) -> Projection:
        cameras, sh_degree = inputs.numbers.cameras, inputs.settings.sh_degree
        projection = self._engine.project_within(params, cameras, sh_degree, self._capacity.splats)
        assert projection.counts is not None
        self._splats += projection.counts.unbind()
        return projection

    def rasterise(self, arrival: Arrival, inputs: StepInputs, channels: Channel) -> tuple[Frame, Any]:
        _, height, width = inputs.photos[arrival.item].pixels.shape
        background, capacity = inputs.numbers.backgrounds[arrival.item], self._capacity.pairs
        frame, saved, pairs = self._engine.rasterise_within(
            arrival.splats2d, arrival.ids, (width, height), background, channels, capacity
        )
        self._pairs.append(pairs)
        return frame, saved

    def usage(self) -> Tensor:
        splats, pairs = torch.stack([*self._splats, *self._pairs]).view(2, -1).amax(1)
        self._overflowed |= (splats > self._capacity.splats) | (pairs > self._capacity.pairs)
        return torch.stack([self._overflowed.long(), splats, pairs])
