"""A loss term, an appearance stage and a strategy each need one new class, and one line that registers it."""

import re
import sys
from dataclasses import replace
from types import ModuleType

import numpy as np
import pytest
import torch

from splatapp.config.strategies import STRATEGIES
from splatapp.core.densify_stats import VIEWS, WEIGHT_PEAK
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY
from splatapp.render.engine import RGBA, Channel
from splatapp.runs.folder import RunFolder
from splatapp.train.appearance.registry import APPEARANCE_STAGES
from splatapp.train.appearance.stage import AppearanceStage
from splatapp.train.benchmark.timing import take_step
from splatapp.train.corrections.learnt import Correction
from splatapp.train.densify import strategies
from splatapp.train.densify.strategy import Strategy
from splatapp.train.events import Stepped
from splatapp.train.losses.registry import LOSS_TERMS
from splatapp.train.losses.term import AutogradLoss, Regulariser
from splatapp.train.step import objective
from tests.support import ROOT, gradients_of, metrics_of, population_of, tiny_trainer, train, train_until

SMALL = {"max_gaussians": 200, "downscale": 16, "stereo_seeds": 0}


class Always:
    @staticmethod
    def is_enabled(config):
        return True


class MeanDepth(Always, AutogradLoss):
    channels = RGBA | Channel.DEPTH

    def loss(self, frame, view):
        return 0.5 * frame.depth.mean()


class NotYet(Always, AutogradLoss):
    def loss(self, frame, view):
        return frame.color.new_zeros(())


class Fade(Always, Regulariser):
    def add_gradients(self, params, rows, grad_params, total_count):
        grad_params[:, LOGIT_OPACITY] += 1e6 / total_count


class BlackLevel(Always, AppearanceStage):
    correction = Correction("black_level", width=1, learning_rate=0.01)

    def forward(self, frame, view, learnt):
        return replace(frame, color=frame.color + learnt), None

    def backward(self, saved, grad_frame):
        return grad_frame, grad_frame.color.sum()[None]


def test_a_loss_term_gets_its_channel_and_adds_to_the_others(engine, monkeypatch):
    def with_terms(*terms):
        monkeypatch.setattr(objective, "LOSS_TERMS", terms)
        return gradients_of(tiny_trainer(engine, **SMALL), [1, 2], 0)

    standard, own, both = with_terms(*LOSS_TERMS), with_terms(MeanDepth), with_terms(*LOSS_TERMS, MeanDepth, NotYet)
    assert float(own.loss) > 0.1 and float(both.loss) == pytest.approx(float(standard.loss + own.loss))
    torch.testing.assert_close(both.grad_params, standard.grad_params + own.grad_params, rtol=1e-3, atol=1e-5)


def test_a_regulariser_reaches_adam_with_any_strategy(monkeypatch):
    monkeypatch.setattr(objective, "LOSS_TERMS", [*LOSS_TERMS, Fade])
    trainer = tiny_trainer(**SMALL, sparse_adam=False, lr_opacities=0.05)
    before = trainer.state.shard.params[:, LOGIT_OPACITY].clone()
    take_step(trainer)
    torch.testing.assert_close(trainer.state.shard.params[:, LOGIT_OPACITY], before - 0.05)


def test_a_regulariser_reaches_gaussians_that_are_in_view_but_hidden(monkeypatch):
    monkeypatch.setattr(objective, "LOSS_TERMS", [*LOSS_TERMS, Fade])
    trainer = tiny_trainer(**SMALL)
    logits, sizes = (trainer.state.shard.params[:, columns] for columns in (LOGIT_OPACITY, LOG_SCALES))
    logits[:], sizes[:] = 9, 0  # so that the nearest few hide the rest
    take_step(trainer)
    in_view = trainer.state.shard.stats[:, VIEWS] > 0
    assert (trainer.state.shard.stats[in_view, WEIGHT_PEAK] == 0).any() and (logits[in_view] < 9).all()


def test_what_a_stage_learns_is_optimised_recentred_saved_and_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(objective, "APPEARANCE_STAGES", [BlackLevel, *APPEARANCE_STAGES])
    options = SMALL | {"steps": 84, "exposure": True}  # two epochs
    train(tmp_path / "whole", **options)
    train_until(tmp_path / "parts", 50, **options)
    train(tmp_path / "parts", **options)
    assert (tmp_path / "parts/splats.ply").read_bytes() == (tmp_path / "whole/splats.ply").read_bytes()
    stored = RunFolder(tmp_path / "parts").newest_checkpoint(pytest.fail).manifest.corrections
    assert stored.columns == {
        "exposure": (0, 3),
        "pose": (3, 9),
        "black_level": (9, 10),
        "tone": (10, 12),
        "vignetting": (12, 14),
    }
    levels = np.array(stored.values)[:, 9]
    assert levels.std() > 1e-3 and abs(levels.sum()) < 1e-9 and not levels[::8].any()


def test_a_strategy_is_found_by_its_name(tmp_path, monkeypatch):
    class Halving(Strategy):
        def refine(self, population):
            keep = population.highest(population.gaussians.logit_opacities.exp(), 40)
            population.edit(keep, torch.zeros_like(keep))

    module = ModuleType(f"{strategies.__name__}.halving")
    module.Strategy, module.Halving, Halving.__module__ = Strategy, Halving, module.__name__
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(STRATEGIES, "halving", "keeps 40 Gaussians")
    events = train(tmp_path, strategy="halving", steps=40, **SMALL)
    counts = [event.gaussians for event in events if isinstance(event, Stepped)]
    assert (counts[0], set(counts[1:])) == (120, {40}) and metrics_of(tmp_path)["steps"] == 40


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_listed_strategy_has_its_module(name):
    assert type(tiny_trainer(strategy=name, **SMALL).strategy).__module__ == f"{strategies.__name__}.{name}"


def test_adam_restarts_for_the_rows_and_the_parameter_that_are_named():
    trainer = tiny_trainer(**SMALL)
    population, shard = population_of(trainer), trainer.state.shard
    shard.moments[:] = 1
    population.reset_adam(torch.tensor([2]), "logit_opacities")
    assert (shard.moments == 0).nonzero().tolist() == [[2, 0, LOGIT_OPACITY], [2, 1, LOGIT_OPACITY]]
    rows, _ = population.edit(torch.ones(len(shard)), torch.arange(len(shard)) == 5)
    assert rows.tolist() == (shard.moments == 0).all(2).all(1).nonzero()[:, 0].tolist() == [5, 6]
    with pytest.raises(ValueError, match=r"no parameter 'opacity'.*logit_opacities"):
        population.reset_adam(parameter="opacity")


def test_the_recipes_in_the_docs_train(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "internals.md").read_text(encoding="utf-8").replace("my_weight", "l1_weight")
    module = ModuleType(f"{strategies.__name__}.split")
    for recipe in re.findall(r"```python\n((?:from|import) .*?)```", page, re.DOTALL):
        exec(recipe, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(STRATEGIES, "split", "splits")
    monkeypatch.setattr(objective, "LOSS_TERMS", [*LOSS_TERMS, module.SmoothDepth, module.MeanScale])
    monkeypatch.setattr(objective, "APPEARANCE_STAGES", [module.BlackLevel, *APPEARANCE_STAGES])
    steps = [x for x in train(tmp_path, strategy="split", exposure=True, **SMALL) if isinstance(x, Stepped)]
    assert steps[0].gaussians < steps[-1].gaussians == 200 and steps[-1].loss < steps[0].loss
    assert metrics_of(tmp_path)["skipped_steps"] == 0
