import pytest
import torch
from scipy.spatial import KDTree

from splatapp.config.strategies import STRATEGIES
from splatapp.core.densify_stats import EPOCH_VIEW_DEGREE, VIEWS, WEIGHT_PEAK
from splatapp.core.gaussians import from_params, rotation_matrices
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS
from splatapp.train.densify.strategies.default import nearest_distances, split
from splatapp.train.densify.strategies.mcmc import family_sizes, relocation
from splatapp.train.densify.strategy import opacities_of
from splatapp.train.events import Stepped
from splatapp.train.setup import start
from tests.support import metrics_of, population_of, tiny_trainer, train


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_grows_within_the_budget_on_each_engine(engine, strategy, tmp_path, monkeypatch):
    monkeypatch.setattr(start, "choose_engine", lambda *_: engine)
    quick = {"grow_until": 0.25, "lr_opacities": 0.3}  # so few steps must undo an opacity reset
    events = train(tmp_path, strategy=strategy, steps=50, max_gaussians=150, downscale=20, **quick)
    steps = [event for event in events if isinstance(event, Stepped)]
    assert steps[0].gaussians < max(step.gaussians for step in steps) <= 150
    assert metrics_of(tmp_path)["skipped_steps"] == 0 and steps[-1].loss < steps[0].loss


def test_the_original_resets_opacities_while_it_grows_and_not_after():
    trainer, resets = tiny_trainer(strategy="original", grow_until=0.5, max_gaussians=50), []
    strategy = trainer.strategy
    for step in range(100, 30_000, 100):
        trainer.state.shard.params[:, LOGIT_OPACITY], trainer.state.counters.progress = 2.0, step / 30_000
        strategy.after_step(population_of(trainer, (step - 1) / 30_000))
        if opacities_of(population_of(trainer)).max() < 0.0101:
            resets.append(step)
    assert resets == [3000, 6000, 9000, 12_000]


@pytest.mark.parametrize(
    ("grow_until", "progress", "is_tidied"), [(0.4, 0.6, True), (0.4, 0.65, False), (0.8, 0.7, True)]
)
def test_floaters_are_faded_only_while_a_real_surface_could_recover(grow_until, progress, is_tidied):
    trainer = tiny_trainer(max_gaussians=10, stereo_seeds=0, grow_until=grow_until)
    shard, trainer.state.counters.progress = trainer.state.shard, progress
    shard.params[:, LOG_SCALES], shard.params[:, LOGIT_OPACITY] = 3.0, 2.0
    shard.stats[:, [VIEWS, WEIGHT_PEAK, EPOCH_VIEW_DEGREE]] = torch.tensor([5, 1e4, 5])
    trainer.strategy.refine(population_of(trainer))
    assert [bool((shard.params[:, x] < 2).all()) for x in (LOG_SCALES, LOGIT_OPACITY)] == [is_tidied] * 2


def test_an_edit_keeps_all_columns_together_and_gives_new_ids():
    trainer = tiny_trainer(max_gaussians=10)
    shard, count = trainer.state.shard, len(trainer.state.shard)
    shard.params[:, 0] = shard.moments[:, 1, 0] = torch.arange(count)
    copies = torch.tensor([0, 2, 5, 1] + [0] * (count - 4))
    families = population_of(trainer).edit(torch.arange(count) != 2, copies, reset_adam=False)
    assert shard.params[:6, 0].tolist() == shard.moments[:6, 1, 0].tolist() == [0, 1, 1, 1, 3, 3]
    assert shard.ids[:6].tolist() == [0, 1, count, count + 1, 3, count + 2] and shard.ids.dtype == torch.int32
    assert [part.tolist() for part in families] == [[1, 2, 3, 4, 5], [0, 1, 2, 0, 1]]
    assert family_sizes(families[1]).tolist() == [3, 3, 3, 2, 2]
    with pytest.raises(ValueError, match="over the budget"):
        population_of(trainer).edit(torch.ones(len(shard), dtype=torch.bool), torch.ones(len(shard)))


def test_ties_go_to_the_lowest_ids_and_draws_follow_the_weights():
    trainer = tiny_trainer(max_gaussians=10)
    trainer.state.shard.take(torch.arange(5).flip(0))
    population, scores = population_of(trainer), torch.tensor([1.0, 1.0, 0.0, 3.0, 1.0])
    assert population.highest(scores, 3).tolist() == [False, True, False, True, True]
    assert population.highest(scores, 99).tolist() == [True, True, False, True, True]
    assert population.sample(scores / 3, 60_000).tolist() == pytest.approx((scores * 10_000).tolist(), rel=0.04)


def test_a_split_keeps_the_mean_and_the_variance_along_the_longest_axis():
    parent = torch.randn(1, 16).double()
    parent[:, LOG_SCALES] = torch.tensor([-1.0, 0.5, -2.0])
    halves = parent.repeat(2, 1)
    split(from_params(halves), torch.arange(2), torch.tensor([1, -1]))
    offsets = (halves[:, MEANS] - parent[:, MEANS]) @ rotation_matrices(parent[:, QUATS])[0]
    assert offsets.sum(0).abs().max() < 1e-12 and offsets[:, [0, 2]].abs().max() < 1e-12
    assert float(offsets[0, 1] ** 2 + (2 * halves[0, LOG_SCALES][1]).exp()) == pytest.approx(torch.e)


@pytest.mark.parametrize("ways", [1, 2, 7, 51])
def test_mcmc_copies_draw_the_same_peak_and_integral(ways):
    each, shrink = relocation(torch.tensor([0.9]).double(), torch.tensor([ways]))
    x = torch.linspace(-8, 8, 4001).double()
    together = 1 - (1 - each * (-0.5 * (x / shrink) ** 2).exp()) ** ways
    assert float(together.max()) == pytest.approx(0.9)
    assert float(together.sum()) == pytest.approx(float((0.9 * (-0.5 * x**2).exp()).sum()))


@pytest.mark.parametrize("count", [0, 5000])
def test_a_gpus_distances_to_the_cameras_are_the_trees(count):
    points, cameras = torch.randn(count, 3), torch.randn(2000, 3)
    assert nearest_distances(points, cameras).tolist() == pytest.approx(KDTree(cameras).query(points)[0], rel=1e-4)
