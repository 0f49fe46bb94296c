"""Hooks that let the strategy change the set of Gaussians, and that keep the shards even afterwards."""

from dataclasses import dataclass

from splatapp.config.options import Config
from splatapp.core.densify_stats import SINCE_DENSIFICATION
from splatapp.parallel.group import Group
from splatapp.train.control.faults import is_recoverable
from splatapp.train.densify.population import Population
from splatapp.train.densify.rebalance import rebalance
from splatapp.train.densify.strategy import Strategy
from splatapp.train.events import Listener, Note
from splatapp.train.hooks.hook import Hook, StepSpan
from splatapp.train.plan import Plan
from splatapp.train.state import Runtime, TrainState


def _is_densification_step(config: Config, span: StepSpan) -> bool:
    return span.after >= config.grow_from and span.crosses(config.grow_every)


@dataclass
class Densify(Hook):
    strategy: Strategy
    runtime: Runtime
    plan: Plan
    listen: Listener

    def is_due(self, span: StepSpan) -> bool:
        return _is_densification_step(self.plan.config, span)

    def run(self, state: TrainState, span: StepSpan) -> None:
        counters, had_memory = state.counters, state.counters.most_that_fit is None
        try:
            self.strategy.refine(Population(state, self.runtime, self.plan, span.before))
        except (MemoryError, RuntimeError) as error:
            # `Population.edit` copes with a lack of memory on any rank. A lone rank can also leave the rest undone.
            if not is_recoverable(error, self.runtime.group, state.shard):
                raise
            counters.most_that_fit = counters.gaussians
        state.shard.stats[:, SINCE_DENSIFICATION] = 0
        if had_memory and counters.most_that_fit is not None:
            self.listen(Note(f"memory is short, so densification stops at {counters.most_that_fit:,} Gaussians.", True))


@dataclass
class Rebalance(Hook):
    group: Group
    plan: Plan

    def is_due(self, span: StepSpan) -> bool:
        return _is_densification_step(self.plan.config, span)

    def run(self, state: TrainState, span: StepSpan) -> None:
        rebalance(state.shard, self.group, self.plan, span.step)


@dataclass
class StrategyAfterStep(Hook):
    strategy: Strategy
    runtime: Runtime
    plan: Plan
    needs_flush: bool = False  # only if steps may be taken again, since it runs after every one
    needs_room = False

    def is_due(self, span: StepSpan) -> bool:
        return self.strategy.acts_after_step and not span.is_last

    def run(self, state: TrainState, span: StepSpan) -> None:
        self.strategy.after_step(Population(state, self.runtime, self.plan, span.before))
