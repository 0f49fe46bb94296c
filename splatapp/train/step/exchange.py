"""Sends each camera's splats to the rank that holds its photo."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.parallel.exchange import Exchange
from splatapp.train.state import Runtime


class Arrival(NamedTuple):
    """The splats of all ranks for one camera whose photo this rank holds."""

    item: int  # the camera's place in the batch
    splats2d: Tensor  # [m, SPLAT2D_WIDTH]
    ids: Tensor  # [m]


def deliver(exchange: Exchange, splats2d: Tensor, ids: Tensor) -> list[Arrival]:  # [M, SPLAT2D_WIDTH], [M]
    segments = exchange.deliver(splats2d, ids)
    return [Arrival(item, *segment) for item, segment in zip(exchange.items, segments, strict=True)]


def project_and_deliver(
    runtime: Runtime, params: Tensor, ids: Tensor, cameras: Sequence[Camera], sh_degree: int, antialiased: bool
) -> list[Arrival]:
    """The first half of a step, for drawing `params` [n, P] with `ids` [n] without gradients. It is a collective."""
    projection = runtime.engine.project(params, cameras, sh_degree, antialiased=antialiased)
    exchange = Exchange(runtime.group, projection.splats2d.offsets)
    return deliver(exchange, projection.splats2d.values, projection.index.gather(ids))
