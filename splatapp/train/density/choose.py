"""The strategies by name."""

from splatapp.train.density.default import DefaultStrategy
from splatapp.train.density.mcmc import McmcStrategy
from splatapp.train.density.original import OriginalStrategy
from splatapp.train.density.strategy import Strategy
from splatapp.train.density.user import UserStrategy
from splatapp.train.state import Training

_STRATEGIES: dict[str, type[Strategy]] = {
    "default": DefaultStrategy,
    "original": OriginalStrategy,
    "mcmc": McmcStrategy,
}


def choose_strategy(training: Training) -> Strategy:
    if plugin := training.plugins.strategy:
        return UserStrategy(training, plugin)
    return _STRATEGIES[training.config.strategy](training)
