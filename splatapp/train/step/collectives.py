"""The four collectives of one step: splat counts, splats, their gradients, and the packed status."""

from collections.abc import Sequence

from torch import Tensor

from splatapp.core.tensors.devices import upload_like
from splatapp.core.tensors.jagged import Jagged, Offsets
from splatapp.parallel.exchange import Exchange
from splatapp.parallel.group import Group
from splatapp.render.conventions import PLANAR_WIDTH, SPLAT2D_WIDTH
from splatapp.render.engine import PLANAR, Channel
from splatapp.train.state import TrainState
from splatapp.train.step.exchange import Arrival, deliver
from splatapp.train.step.inputs import StepRequest
from splatapp.train.step.status import StepStatus, host_part, pack


class StepCollectives:
    """It remembers how far the step has come, so that a rank that fails can still make the rest with `abandon`."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._exchange: Exchange | None = None
        self._arrived_counts: list[int] = []
        self._sent_back = False
        self._status: StepStatus | None = None
        self.interrupted = False  # a collective has begun and not ended, so the ranks may be out of step

    def deliver(self, splats2d: Jagged, ids: Tensor) -> list[Arrival]:  # [M, SPLAT2D_WIDTH], [M]
        self.interrupted = True
        exchange = Exchange(self._group, splats2d.offsets)
        arrivals = deliver(exchange, splats2d.values, ids)
        self._exchange, self._arrived_counts = exchange, [len(arrival.ids) for arrival in arrivals]
        self.interrupted = False
        return arrivals

    def send_back(self, gradients: Sequence[Tensor], like: Tensor) -> Tensor:
        """From the gradient of each arrival's splats, those of this rank's own splats, which are `like` [M, C]."""
        assert self._exchange is not None
        self.interrupted = True
        grad_splats2d = self._exchange.send_back(gradients, like)
        self._sent_back, self.interrupted = True, False
        return grad_splats2d

    def all_reduce(self, own: Tensor) -> StepStatus:  # [K] from `pack`
        self.interrupted = True
        self._status, self.interrupted = StepStatus(self._group.all_reduce(own)), False
        return self._status

    def abandon(self, state: TrainState, request: StepRequest, channels: Channel) -> StepStatus:
        """Make the collectives that are left with nothing but zeros, and report that this rank is out of memory."""
        zeros, width = state.shard.params.new_zeros, PLANAR_WIDTH if channels & PLANAR else SPLAT2D_WIDTH
        no_splats, batch_size = zeros(0, width), len(request.batch)
        if self._exchange is None:
            self.deliver(
                Jagged(no_splats, Offsets.from_counts([0] * batch_size, no_splats.device)), state.shard.ids[:0]
            )
        if not self._sent_back:
            self.send_back([zeros(count, width) for count in self._arrived_counts], no_splats)
        from_host = upload_like(no_splats, host_part(True, request.clock_share, request.flags))
        own = pack(zeros(()), zeros(()), None, from_host, zeros(batch_size, state.corrections.width))
        return self._status or self.all_reduce(own)
