"""The one training loop, for one process or many. `hooks/standard.py` lists what happens between its steps."""

from splatapp.config.resolved import ResolvedConfig
from splatapp.train.control.driver import Driver
from splatapp.train.scene import Scene
from splatapp.train.state import TrainState
from splatapp.train.step.batch import next_batch
from splatapp.train.step.sampler import ViewSampler
from splatapp.train.step.schedule import step_settings


def train_loop(state: TrainState, scene: Scene, config: ResolvedConfig, sampler: ViewSampler, driver: Driver) -> bool:
    """Returns True at the end of the schedule, and False if the run was asked to stop before it."""
    for hook in driver.hooks:
        hook.begin(state)
    while state.counters.progress < 1:
        batch = next_batch(sampler, state, scene, config)
        settings = step_settings(state.counters, scene, config)
        span = driver.step(state, batch, settings)  # project, rasterise, loss, backward, Adam
        for hook in driver.hooks:  # evaluate, densify, rebalance, report, save
            if hook.is_due(span):
                hook.run(state, span)
        if driver.should_stop(state, span):
            return False
    return True
