"""The Gaussians as every strategy sees them, built in or a user's. `Population` is part of the public API."""

import numpy as np
import torch
from torch import Tensor

from splatapp.core import densify_stats
from splatapp.core.gaussians import Gaussians, from_params
from splatapp.core.params import PARAMETER_COLUMNS
from splatapp.core.tensors.rng import normal, normal_on_device, uniform
from splatapp.parallel.reduce import global_positions
from splatapp.train.densify import selection
from splatapp.train.densify.memory_budget import has_room_to_train
from splatapp.train.plan import Plan
from splatapp.train.shard import STATE_PREFIX
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.schedule import target_count

MOST_COPIES = 50
_GAUSSIANS_PER_PHOTO_TRAINED = 50
_SAMPLING_STREAM = 2


class Population:
    """This rank's n Gaussians.

    `count`, `survivors`, `highest`, `sample` and `edit` act over all ranks, so every rank must call them in the same
    order. Their results do not depend on how the Gaussians are sharded.
    """

    def __init__(self, state: TrainState, runtime: Runtime, plan: Plan, previous_progress: float = 0.0) -> None:
        self._shard, self._counters, self._previous_progress = state.shard, state.counters, previous_progress
        self._runtime, self._group, self._plan, self._config = runtime, runtime.group, plan, plan.config

    def __len__(self) -> int:
        return len(self._shard)

    @property
    def gaussians(self) -> Gaussians:
        """The parameters, to change in place. One unit is the typical distance from a camera to what it sees."""
        return from_params(self._shard.params)

    @property
    def progress(self) -> float:
        """The fraction of the run that is done."""
        return self._counters.progress

    @property
    def previous_progress(self) -> float:
        """The fraction of the run that was done before the last step."""
        return self._previous_progress

    @property
    def budget(self) -> int:
        """The most Gaussians that all ranks should hold: `max_gaussians`, or fewer if memory or time is short."""
        plan, counters = self._plan, self._counters
        most = min(plan.max_gaussians, counters.most_that_fit or plan.max_gaussians)
        if plan.steps or not counters.progress:
            return most
        expected_photos = plan.batch_size * counters.step / counters.progress
        return min(most, max(counters.gaussians, round(_GAUSSIANS_PER_PHOTO_TRAINED * expected_photos)))

    @property
    def target(self) -> int:
        """The count on all ranks that the schedule wants now. It rises to `budget`, and is 0 after `grow_until`."""
        return target_count(self._config, self.progress, self._counters.initial_gaussians, self.budget)

    @property
    def gradients(self) -> Tensor:  # [n]
        """The mean length of each 2D centre's gradient, over the views since the last densification step."""
        return self._shard.stats[:, densify_stats.GRAD2D_SUM] / self.view_counts.clamp(min=1)

    @property
    def absolute_gradients(self) -> Tensor:  # [n]
        """As `gradients`, but each pixel's part is taken without its sign, so that they cannot cancel (absgrad)."""
        return self._shard.stats[:, densify_stats.ABSGRAD_SUM] / self.view_counts.clamp(min=1)

    @property
    def view_counts(self) -> Tensor:  # [n] float32
        """How many views each Gaussian was projected into since the last densification step."""
        return self._shard.stats[:, densify_stats.VIEWS].clone()

    @property
    def peak_weights(self) -> Tensor:  # [n]
        """Each Gaussian's largest blend weight in one view since the last densification step, in full-size pixels."""
        return self._shard.stats[:, densify_stats.WEIGHT_PEAK].clone()

    @property
    def degrees(self) -> Tensor:  # [n]
        """Each Gaussian's view degree: how many training photos saw it in the last full epoch."""
        return self._shard.view_degrees.clone()

    @property
    def seen(self) -> Tensor:  # [n] bool
        """Whether any training photo saw each Gaussian in the last full epoch, or so far in this one."""
        return (self._shard.view_degrees > 0) | (self._shard.stats[:, densify_stats.EPOCH_VIEW_DEGREE] > 0)

    def state(self, name: str, *shape: int) -> Tensor:  # [n, *shape] float32
        """A column of your own, zero at first. It follows its Gaussians through edits, sharding and resuming."""
        key, columns = STATE_PREFIX + name, self._shard.columns
        if key not in columns:
            columns[key] = self._shard.params.new_zeros(len(self), *shape, dtype=torch.float32)
        if shape and columns[key].shape[1:] != shape:
            raise ValueError(f"the state {name!r} has the shape {tuple(columns[key].shape[1:])}, not {shape}")
        return columns[key]

    def count(self, mask: Tensor) -> int:  # [n] bool
        """How many entries of `mask` are true, on all ranks."""
        return self._group.total(int(self._checked(mask).sum()))

    def survivors(self, wanted: Tensor) -> Tensor:  # [n] bool -> [n] bool
        """A mask that is safe to keep: `wanted` without Gaussians that are not finite, or more if that leaves none."""
        return selection.survivors(self._shard, self._checked(wanted).bool() | self._backdrop, self._group)

    def highest(self, scores: Tensor, count: int) -> Tensor:  # [n] -> [n] bool
        """The Gaussians with the `count` highest positive scores on all ranks."""
        scores = self._checked(scores).masked_fill(self._backdrop, 0)
        return selection.highest(self._shard, scores, count, self._group, self._config.slice_bytes)

    def sample(self, weights: Tensor, count: int) -> Tensor:  # [n] from 0 to 1 -> [n] int64
        """How often each Gaussian is drawn in `count` draws from all ranks, with replacement, by `weights`."""
        weights, config = self._checked(weights).masked_fill(self._backdrop, 0), self._config
        uniforms = uniform(config.seed, self._counters.step, np.arange(max(0, count)), _SAMPLING_STREAM)
        return selection.times_drawn(self._shard, weights, torch.from_numpy(uniforms), self._group, config.slice_bytes)

    def noise(self, rows: Tensor | None = None, *, dtype: torch.dtype = torch.float32) -> Tensor:  # [k] -> [k, 3]
        """Standard normal numbers for `rows`, by default all. The seed, the step and the Gaussian fix them."""
        seed, step = self._config.seed, self._counters.step
        ids = self._shard.ids if rows is None else self._shard.ids[rows]
        if self._runtime.engine.asynchronous:
            return normal_on_device(seed, step, ids, 3).to(dtype)
        return torch.from_numpy(normal(seed, step, ids.numpy(), 3)).to(dtype)

    def reset_adam(self, rows: Tensor | None = None, parameter: str | None = None, *, keep: float = 0.0) -> None:
        """Zero Adam's moments for `rows` [k], by default all, and for one field of `Gaussians`, by default all.

        `keep` is a share of the second moment to leave, which calms the steps that follow.
        """
        if parameter is not None and parameter not in PARAMETER_COLUMNS:
            raise ValueError(f"there is no parameter {parameter!r}; there are {', '.join(PARAMETER_COLUMNS)}")
        columns = slice(None) if parameter is None else PARAMETER_COLUMNS[parameter]
        moments, chosen = self._shard.moments, slice(None) if rows is None else rows
        moments[chosen, 0, columns] = 0
        moments[chosen, 1, columns] = keep * moments[chosen, 1, columns] if keep else 0

    def edit(self, keep: Tensor, copies: Tensor, *, reset_adam: bool = True) -> tuple[Tensor, Tensor]:
        """Drop what is not in `keep` [n], and follow each of the rest with its number of exact `copies` [n].

        Returns the new rows [k] of the Gaussians that were multiplied and of their copies, and each one's place [k] in
        its family, where the original's is 0. `reset_adam` zeroes their Adam moments. If any rank lacks the memory, no
        copies are made. Tensors that were taken from the population before the edit are stale after it.
        """
        keep, copies = self._checked(keep).bool(), self._checked(copies).long().clamp(min=0)
        if (
            self._counters.most_that_fit is not None
            and self._group.total(int((keep * (1 + copies)).sum())) > self.budget
        ):
            copies = torch.zeros_like(copies)
        rows, places = self._multiply(keep * (1 + copies.clamp(max=MOST_COPIES)))
        if reset_adam:
            self.reset_adam(rows)
        return rows, places

    @property
    def _backdrop(self) -> Tensor:  # [n] bool
        """The sky's backdrop always survives, and is never chosen."""
        return self._shard.ids < self._counters.backdrop

    def _multiply(self, sizes: Tensor) -> tuple[Tensor, Tensor]:  # [n] -> [k], [k]
        """Copies get new ids, and lie next to their parents, which keeps the rows in their spatial order."""
        shard, counters, group = self._shard, self._counters, self._group
        total = group.total(int(sizes.sum()))
        if not 0 < total <= self._plan.max_gaussians:
            raise ValueError(f"a strategy asked for {total} Gaussians, which is none or over the budget")
        parents = torch.repeat_interleave(sizes)
        places = torch.arange(len(parents), device=sizes.device) - (sizes.cumsum(0) - sizes)[parents]
        with shard.editing():
            if total <= counters.gaussians:
                if (sizes != 1).any():
                    shard.take(parents)
            elif not shard.grow(parents, (places == 0).nonzero()[:, 0], self._all_have_room):
                counters.most_that_fit, counters.gaussians = counters.gaussians, group.total(len(shard))
                return parents[:0], parents[:0]
            born = (places > 0).nonzero()[:, 0]
            keys = shard.ids[born].long() * (MOST_COPIES + 1) + places[born]
            order, born_count = global_positions(group, keys, self._config.slice_bytes)
            shard.widen_ids(counters.next_id + born_count)
            shard.ids[born] = (counters.next_id + order).to(shard.ids)
            counters.next_id, counters.gaussians = counters.next_id + born_count, total
        rows = (sizes[parents] > 1).nonzero()[:, 0]
        return rows, places[rows]

    def _all_have_room(self, grew: bool) -> bool:
        return self._group.total(not (grew and has_room_to_train(self._runtime, self._plan, len(self)))) == 0

    def _checked(self, column: Tensor) -> Tensor:
        if column.shape != (len(self),):
            raise ValueError(f"a shape of {tuple(column.shape)}, where each of {len(self)} Gaussians needs one value")
        return column.to(self._shard.params.device)
