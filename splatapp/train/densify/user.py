"""What a user's own strategy is given: a small, stable face on the internal population."""

import torch
from torch import Tensor

from splatapp.core import densify_stats as tally
from splatapp.core.gaussians import Gaussians, from_params
from splatapp.train.densify import population as internal
from splatapp.train.densify.strategy import Strategy
from splatapp.train.plugins import Plugin
from splatapp.train.schedule import target_count
from splatapp.train.shard import STATE_PREFIX
from splatapp.train.state import Training


class Population:
    """This rank's n Gaussians. Every rank must call `count`, `highest` and `edit` alike: they act over all ranks."""

    def __init__(self, training: Training) -> None:
        self._training, self._shard = training, training.shard
        self._population = internal.Population(training)

    def __len__(self) -> int:
        return len(self._shard)

    @property
    def gaussians(self) -> Gaussians:
        """To change in place. One unit is the typical distance from a camera to what it sees."""
        return from_params(self._shard.params)

    @property
    def progress(self) -> float:
        """The fraction of the run that is done."""
        return self._training.progress

    @property
    def target(self) -> int:
        """The count on all ranks that the config's schedule wants now; 0 once growth is over."""
        training = self._training
        return target_count(training.config, training.progress, training.counters.initial_gaussians, training.budget)

    @property
    def gradients(self) -> Tensor:  # [n]
        """The mean length of each centre's gradient on screen, over the views since the last round."""
        return self._shard.tally[:, tally.GRAD2D_SUM] / self._shard.tally[:, tally.VIEWS].clamp(min=1)

    @property
    def absolute_gradients(self) -> Tensor:  # [n]
        """Likewise, but the pixels' pulls cannot cancel."""
        return self._shard.tally[:, tally.ABSGRAD_SUM] / self._shard.tally[:, tally.VIEWS].clamp(min=1)

    @property
    def degrees(self) -> Tensor:  # [n]
        """How many training photos saw each Gaussian in the last full pass."""
        return self._shard.degrees.clone()

    def state(self, name: str, *shape: int) -> Tensor:  # [n, *shape] float32
        """A column of your own, zero at first. It follows its Gaussians through edits, sharding and resuming."""
        key, columns = STATE_PREFIX + name, self._shard.columns
        if key not in columns:
            columns[key] = self._shard.params.new_zeros(len(self), *shape, dtype=torch.float32)
        if shape and columns[key].shape[1:] != shape:
            raise ValueError(f"the state {name!r} has the shape {tuple(columns[key].shape[1:])}, not {shape}")
        return columns[key]

    def count(self, mask: Tensor) -> int:  # [n] bool
        return self._population.count(self._checked(mask))

    def highest(self, scores: Tensor, count: int) -> Tensor:  # [n] -> [n] bool
        """The `count` best positive scores on all ranks."""
        return self._population.highest(self._checked(scores), count)

    def noise(self) -> Tensor:  # [n, 3]
        """Standard normal, fixed by the seed, the step and the Gaussian, so the same on any number of ranks."""
        return self._population.noise(torch.arange(len(self), device=self._shard.params.device)).float()

    def edit(self, keep: Tensor, copies: Tensor) -> tuple[Tensor, Tensor]:  # [n] bool, [n] -> [k], [k]
        """Drop what is not in `keep`, and give the rest their number of exact `copies`.

        Returns the new rows of all that were multiplied, and each one's place in its family: 0 for the original.
        Their Adam state starts afresh. Tensors that were taken before the edit are stale after it.
        """
        keep, copies = self._checked(keep).bool(), self._checked(copies).long().clamp(min=0)
        if self._training.counters.most_that_fit is not None and self._outgrows(keep, copies):
            copies = torch.zeros_like(copies)
        families = self._population.edit(keep, copies)
        self._shard.moments[families.rows] = 0
        return families.rows, families.places

    def _outgrows(self, keep: Tensor, copies: Tensor) -> bool:
        return self._training.group.total(int((keep * (1 + copies)).sum())) > self._training.budget

    def _checked(self, column: Tensor) -> Tensor:
        if column.shape != (len(self),):
            raise ValueError(f"a shape of {tuple(column.shape)}, where each of {len(self)} Gaussians needs one value")
        return column.to(self._shard.params.device)


class UserStrategy(Strategy):
    def __init__(self, training: Training, plugin: Plugin) -> None:
        super().__init__(training)
        self._plugin = plugin

    def refine(self, population: internal.Population) -> None:
        self._call("refine")

    def after_step(self, population: internal.Population, before: float) -> None:
        if hasattr(self._plugin.instance, "after_step"):
            self._call("after_step")

    def _call(self, method: str) -> None:
        with torch.no_grad():
            self._plugin.call(method, Population(self._training))
