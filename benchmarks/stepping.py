"""Single steps of a trainer, outside the loop and its hooks."""

from splatapp.train.setup.trainer import Trainer
from splatapp.train.step.batch import next_batch
from splatapp.train.step.schedule import step_settings
from splatapp.train.step.status import StepResult


def take_step(trainer: Trainer) -> list[StepResult]:
    """The schedule's progress stays where it is."""
    state, scene, config = trainer.state, trainer.scene, trainer.plan.config
    batch = next_batch(trainer.sampler, state, scene, config)
    return trainer.runner.run(state, batch, step_settings(state.counters, scene, config))
