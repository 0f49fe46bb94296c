"""The Gaussians as a strategy sees them: this rank's rows, and choices that are made over all ranks.

Every method here is a collective. Ties go by id, so sharding changes nothing.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from splatapp.core.params import LOGIT_OPACITY
from splatapp.core.rng import normal, normal_on_device, uniform
from splatapp.parallel.reduce import chunked_all_reduce, concatenated, global_positions
from splatapp.train.budget import has_room_to_train
from splatapp.train.state import Training

MOST_COPIES = 50
_FIXED_POINT = 2**24


class Families(NamedTuple):
    """After an edit: the rows of the Gaussians that were multiplied, each followed by its copies."""

    rows: Tensor  # [k]
    sizes: Tensor  # [k] of each row's family, the original included
    places: Tensor  # [k] within the family; the original's is 0


class Population:
    def __init__(self, training: Training) -> None:
        self.shard, self.config, self.progress = training.shard, training.config, training.progress
        self._training, self._group, self._counters = training, training.group, training.counters
        self.on_gpu = training.engine.name == "cuda"

    def opacities(self) -> Tensor:  # [n] float64
        return self.shard.params[:, LOGIT_OPACITY].double().sigmoid()

    def count(self, mask: Tensor) -> int:
        return self._group.total(int(mask.sum()))

    def survivors(self, wanted: Tensor) -> Tensor:  # [n] bool -> [n] bool
        """Those `wanted` that are finite; or, rather than leave nothing, all that are finite, or else all."""
        finite = self.shard.params.sum(1).isfinite()
        for keep in (wanted & finite, finite):
            if self.count(keep):
                return keep
        return torch.ones_like(finite)

    def highest(self, scores: Tensor, count: int) -> Tensor:  # [n] -> [n] bool
        """The `count` best positive scores."""
        if count <= 0:
            return torch.zeros_like(scores, dtype=torch.bool)
        # Positive floats order as their bits do, and integers can be gathered exactly.
        local = scores.float().nan_to_num(0.0).clamp(min=0).view(torch.int32)
        bits, own = concatenated(self._group, local, self.config.slice_bytes)
        cut = max(1, int(bits.kthvalue(max(1, len(bits) - count + 1)).values))
        chosen, tied = bits[own] > cut, bits[own] == cut
        places, _ = global_positions(self._group, self.shard.ids.cpu()[tied], self.config.slice_bytes)
        chosen[tied] = places < count - int((bits > cut).sum())
        return chosen.to(scores.device)

    def sample(self, weights: Tensor, count: int) -> Tensor:  # [n] in 0..1 -> [n] int64
        """How often each is drawn, in `count` draws with replacement."""
        positions, total = global_positions(self._group, self.shard.ids, self.config.slice_bytes)
        by_id = torch.zeros(total, dtype=torch.int64)
        by_id[positions] = (weights.cpu() * _FIXED_POINT).long()
        ends = chunked_all_reduce(self._group, by_id, "sum", self.config.slice_bytes).cumsum(0)
        draws = uniform(self.config.seed, self._counters.step, torch.arange(max(0, count)).numpy(), stream=2)
        drawn = torch.searchsorted(ends, (torch.from_numpy(draws) * ends[-1]).long(), right=True)
        return drawn.bincount(minlength=total)[positions].to(weights.device)

    def noise(self, rows: Tensor) -> Tensor:  # [k] -> [k, 3] float64
        """Standard normal, and fixed by the seed, the step and each row's id. Not a collective."""
        seed, step, ids = self.config.seed, self._counters.step, self.shard.ids[rows]
        if self.on_gpu:
            return normal_on_device(seed, step, ids, 3)
        return torch.from_numpy(normal(seed, step, ids.numpy(), 3))

    def edit(self, keep: Tensor, copies: Tensor) -> Families:  # [n] bool, [n] integers or bool
        """Drop the rows not in `keep`, and follow each of the others with its number of exact `copies`.

        Copies get new ids. Lying beside their parents, they keep the table in its spatial order. If any rank
        lacks the memory for them, none are made, and growth is over.
        """
        shard, counters = self.shard, self._counters
        sizes = keep * (1 + copies.long().clamp(max=MOST_COPIES))
        total = self._group.total(int(sizes.sum()))
        if not 0 < total <= self._training.plan.max_gaussians:
            raise ValueError(f"a strategy asked for {total} Gaussians, which is none or over the budget")
        parents = torch.repeat_interleave(sizes)
        places = torch.arange(len(parents), device=keep.device) - (sizes.cumsum(0) - sizes)[parents]
        with shard.editing():
            if total <= counters.gaussians:
                if (sizes != 1).any():
                    shard.take(parents)
            elif not shard.grow(parents, (places == 0).nonzero()[:, 0], self._all_have_room):
                counters.most_that_fit, counters.gaussians = counters.gaussians, self._group.total(len(shard))
                return Families(*[parents[:0]] * 3)
            born = (places > 0).nonzero()[:, 0]
            keys = shard.ids[born].long() * (MOST_COPIES + 1) + places[born]
            order, born_count = global_positions(self._group, keys, self.config.slice_bytes)
            shard.widen_ids(counters.next_id + born_count)
            shard.ids[born] = (counters.next_id + order).to(shard.ids)
            counters.next_id, counters.gaussians = counters.next_id + born_count, total
        rows = (sizes[parents] > 1).nonzero()[:, 0]
        return Families(rows, sizes[parents[rows]], places[rows])

    def _all_have_room(self, grew: bool) -> bool:
        return self._group.total(not (grew and has_room_to_train(self._training))) == 0
