"""What a density strategy is.

Strategies compute in float64, where torch's vector and scalar code paths round alike once a result is back in
float32. That keeps results independent of where a row lies in its shard.
"""

from abc import ABC, abstractmethod

from torch import Tensor

from splatapp.train.densify.population import Population
from splatapp.train.state import Training


class Strategy(ABC):
    def __init__(self, training: Training) -> None:
        self._training = training
        self._prune_opacity = training.config.prune_opacity or 0.0

    @abstractmethod
    def refine(self, population: Population) -> None:
        """One round, on every rank. The round's tally is cleared afterwards."""

    def regularise(self, rows: Tensor, gradients: Tensor) -> None:  # noqa: B027
        """Add to the `gradients` [U, A] of the shard's `rows` [U], just before Adam."""

    def after_step(self, population: Population, before: float) -> None:  # noqa: B027
        """After each step and its round, if any. The step began at progress `before`."""
