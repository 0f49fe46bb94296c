"""What a densification strategy is, and how a run finds its own.

Strategies compute in float64 and round once. In float32, torch's vector and scalar code round differently, so a
result would depend on where a Gaussian lies in its shard.
"""

import importlib
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from splatapp.train.context import Context
from splatapp.train.densify.population import Population


class Strategy(ABC):
    """Each rank makes one instance, and so does a resumed run. What must last goes in `Population.state`."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def refine(self, population: Population) -> None:
        """One densification step, on every rank. The densify stats are cleared afterwards."""

    def after_step(self, population: Population) -> None:  # noqa: B027
        """Called after every step but the last, and after `refine` if both are due. It should not wait for a GPU."""

    @property
    def acts_after_step(self) -> bool:
        return type(self).after_step is not Strategy.after_step


class PluginStrategy(Strategy):
    """A user's class, from the `strategy` option. It has the same two methods, but needs no base class."""

    def refine(self, population: Population) -> None:
        self._call("refine", population)

    def after_step(self, population: Population) -> None:
        self._call("after_step", population)

    @property
    def acts_after_step(self) -> bool:
        plugin = self.context.plugins.strategy
        return plugin is not None and hasattr(plugin.instance, "after_step")

    def _call(self, method: str, population: Population) -> None:
        plugin = self.context.plugins.strategy
        if plugin and hasattr(plugin.instance, method):
            with torch.no_grad():
                plugin.call(method, population)


def make_strategy(context: Context) -> Strategy:
    """A built-in strategy is the one subclass of `Strategy` that the module of its name defines."""
    if context.plugins.strategy:
        return PluginStrategy(context)
    module = importlib.import_module(f"{__package__}.strategies.{context.config.strategy}")
    own = [x for x in vars(module).values() if isinstance(x, type) and x.__module__ == module.__name__]
    (strategy,) = (kind for kind in own if issubclass(kind, Strategy))
    return strategy(context)


def opacities_of(population: Population) -> Tensor:  # [n] float64
    return population.gaussians.logit_opacities.double().sigmoid()
