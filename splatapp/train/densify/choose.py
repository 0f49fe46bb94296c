"""The strategies by name."""

from splatapp.train.densify.default import DefaultStrategy
from splatapp.train.densify.mcmc import McmcStrategy
from splatapp.train.densify.original import OriginalStrategy
from splatapp.train.densify.strategy import Strategy
from splatapp.train.densify.user import UserStrategy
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
