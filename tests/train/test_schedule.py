import math
from itertools import pairwise
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from splatapp.core.params import MEANS, SH
from splatapp.train.step.sampler import ViewSampler
from splatapp.train.step.schedule import active_sh_degree, adam_step, crosses, step_settings, target_count
from tests.support import tiny_config, tiny_trainer, train


def ring(count):
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return [SimpleNamespace(position=np.array([np.cos(turn), np.sin(turn), 0])) for turn in turns]


@pytest.mark.parametrize(("views", "batch_size"), [(10, 1), (10, 4), (12, 3), (3, 5)])
def test_each_epoch_counts_each_view_once(views, batch_size):
    sampler, again = (ViewSampler(range(100, 100 + views), ring(120), batch_size, seed=3) for _ in range(2))
    epochs = []
    for number in range(4):
        batches = [sampler.visits(number * sampler.epoch_steps + turn) for turn in range(sampler.epoch_steps)]
        epochs.append(tuple(visit.view for batch in batches for visit in batch if not visit.repeated))
        assert sorted(epochs[-1]) == list(range(100, 100 + views))
        for ranks in (1, 2, 3):
            assert all(v.view in sampler.hosted_views(q % ranks, ranks) for b in batches for q, v in enumerate(b))
    assert sorted(view for batch in sampler.single_epoch() for view in batch) == sorted(epochs[0])
    assert len(set(epochs)) > 1 or views < batch_size
    assert again.visits(5) == sampler.visits(5)


def test_neighbouring_views_seldom_follow_each_other():
    cameras = ring(200)
    sampler = ViewSampler(range(200), cameras, 1, seed=0)
    positions = [cameras[sampler.visits(step)[0].view].position for step in range(1000)]
    assert fmean(math.dist(*pair) < 0.3 for pair in pairwise(positions)) < 0.03  # in a random order, 0.1


@pytest.mark.parametrize("steps", [200, 2000, 30_000])
def test_schedules_are_fractions_of_the_run(steps):
    config = tiny_config(grow_every=0.1, grow_until=0.5, sh_until=0.6)
    rounds = [step / steps for step in range(1, steps + 1) if crosses(0.1, (step - 1) / steps, step / steps)]
    assert rounds == pytest.approx([0.1 * number for number in range(1, 10)])
    assert [target_count(config, at, 100, 600) for at in rounds[3:6]] == [500, 600, 0]
    assert [active_sh_degree(config, at) for at in (0, 0.21, 0.41, 0.6)] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("schedule", "wanted"), [("cooldown", [1, 1, 0.505, 0.01]), ("exponential", [1, 0.01**0.4, 0.01**0.7, 0.01])]
)
def test_rates_fall_from_their_initial_to_their_final_values(schedule, wanted):
    config = tiny_config(lr_schedule=schedule, lr_others_final=0.01, lr_means_final=0.001)
    rates = [adam_step(config, at, 10**6, 1).rates for at in (0, 0.4, 0.7, 1)]
    assert [float(each[SH]) / config.lr_colors for each in rates] == pytest.approx(wanted)
    of_means = [float(each[MEANS.start]) / config.lr_means for each in rates]
    assert (of_means[0], of_means[-1]) == pytest.approx((1, 0.001)) and all(x > y for x, y in pairwise(of_means))


def test_batches_scale_as_in_grendel():
    one, four = (adam_step(tiny_config(momentum=0.8), 0.5, 10**6, batch_size) for batch_size in (1, 4))
    assert (four.beta1, four.beta2, four.epsilon) == pytest.approx((0.8**4, 0.999**4, one.epsilon / 2), abs=0)
    torch.testing.assert_close(four.rates, 2 * one.rates)
    assert one.rates[: SH + 3].all()


@pytest.mark.parametrize(("strategy", "wanted"), [("default", [True, True, False]), ("mine.py:Mine", [True] * 3)])
def test_absgrad_is_measured_for_as_long_as_a_strategy_may_read_it(strategy, wanted):
    trainer = tiny_trainer(downscale=16, stereo_seeds=0, grow_until=0.5)
    config, counters, found = trainer.plan.config.model_copy(update={"strategy": strategy}), trainer.state.counters, []
    for counters.progress in (0.0, 0.5, 0.6):
        found.append(step_settings(counters, trainer.scene, config).economy.absgrad)
    assert found == wanted


def test_a_schedule_that_leaves_no_time_to_densify_gets_a_warning(tmp_path):
    notes = [x.text for x in train(tmp_path, steps=1, grow_from=0.5) if getattr(x, "warning", False)]
    assert notes == ["densify_from is after densify_until, 0.4, so the model will grow little if at all."]
