"""What follows from the declarations of the options: aliases, resume rules, help and the resolved type."""

from typing import Literal, get_args, get_origin

import pytest
from pydantic import ValidationError

from splatapp.config.files import Options, keyword_options, merge_options, parse_assignments, read_options, to_yaml
from splatapp.config.options import ALIASES, GROUPS, Config
from splatapp.config.resolved import ResolvedConfig
from splatapp.config.resume import OPERATIONAL, as_resumed, recipe_differences
from splatapp.config.strategies import STRATEGIES
from splatapp.core.errors import InputError

SPELLINGS = {
    "densify_from": "grow_from",
    "densify_every": "grow_every",
    "densify_until": "grow_until",
    "max_seed_scale": "largest_seed",
}
CHOSEN = {"capture": "garden", "max_gaussians": 1000, "downscale": 2, "batch_size": 1, "prune_opacity": 0.05}


def test_every_option_is_in_one_group_and_no_alias_hides_one():
    assert [name for group in GROUPS for name in group.model_fields] == list(Config.model_fields)
    assert not set(ALIASES) & set(Config.model_fields)


def test_the_help_lists_every_choice():
    choices = {
        name: get_args(field.annotation)
        for name, field in Config.model_fields.items()
        if get_origin(field.annotation) is Literal
    }
    for name, values in (choices | {"strategy": STRATEGIES}).items():
        assert [value for value in values if f"`{value}`" not in Config.model_fields[name].description] == []


def test_a_strategy_is_known_as_soon_as_it_is_listed(monkeypatch):
    monkeypatch.setitem(STRATEGIES, "taming", "scores Gaussians by saliency")
    assert Config(strategy="taming").strategy == "taming"
    with pytest.raises(InputError, match=r"taming or file\.py:Name\. Did you mean taming"):
        merge_options(parse_assignments(["strategy=tamin"]))


@pytest.mark.parametrize(("first", "second"), [*SPELLINGS.items(), *(pair[::-1] for pair in SPELLINGS.items())])
def test_either_spelling_overrides_the_other(tmp_path, first, second):
    name = SPELLINGS.get(first, first)
    (tmp_path / "base.yaml").write_text(f"{first}: 0.125")
    (tmp_path / "child.yaml").write_text(f"extends: base.yaml\n{second}: 0.25")
    layers = [
        read_options(tmp_path / "base.yaml"),
        read_options(tmp_path / "child.yaml"),
        parse_assignments([f"{first.replace('_', '-')}=0.5"]),
        keyword_options("train_scene", {second: 0.75}),
    ]
    assert [getattr(merge_options(*layers[:count]), name) for count in (1, 2, 3, 4)] == [0.125, 0.25, 0.5, 0.75]
    assert f"\n{name}: 0.75\n" in to_yaml(merge_options(*layers))


def test_both_spellings_in_one_place_are_refused():
    for layer in (
        parse_assignments(["grow_every=0.1", "densify_every=0.1"]),
        keyword_options("train_scene", {"grow_every": 0.1, "densify_every": 0.1}),
    ):
        with pytest.raises(InputError, match=f"^{layer.source}: densify_every and grow_every are two spellings"):
            merge_options(layer, Options("flags", {"grow_every": 0.2}))


def test_the_options_that_any_resume_may_change():
    expected = "capture device threads ranks save_every save_minutes keep_checkpoints snapshots score_every"
    expected += " gpu_engine cuda_graph segmenter common_mask"
    assert {*expected.split(), "photo_memory_gb", "photo_disk_gb", "timeout_seconds", "slice_bytes"} == OPERATIONAL


@pytest.mark.parametrize(
    ("change", "plainly", "with_resume"),
    [
        ({"threads": 3, "capture": "moved"}, True, True),
        ({"max_gaussians": 999}, False, True),
        ({"max_gaussians": 1001}, False, False),
        ({"downscale": 3}, False, True),
        ({"downscale": 1}, False, False),
        ({"loss": "/new/a.py:A", "strategy": "/new/b.py:B"}, False, True),
        ({"loss": "/old/a.py:Other"}, False, False),
        ({"loss": None}, False, False),
        ({"strategy": "mcmc"}, False, False),
        ({"seed": 1}, False, False),
    ],
)
def test_what_a_resume_may_change(change, plainly, with_resume):
    began = CHOSEN | {"loss": "/old/a.py:A", "strategy": "/old/b.py:B"}
    stored, wanted = Config(**began), ResolvedConfig(**began | change)
    assert (not recipe_differences(stored, wanted)) == plainly
    assert (not recipe_differences(as_resumed(stored, wanted), wanted)) == with_resume


def test_a_resolved_config_keeps_the_help_and_is_written_alike():
    assert to_yaml(ResolvedConfig.model_validate(dict(Config()) | CHOSEN)) == to_yaml(Config(**CHOSEN))
    for name, field in Config.model_fields.items():
        assert ResolvedConfig.model_fields[name].description == field.description


@pytest.mark.parametrize(
    "values",
    [CHOSEN | {name: None} for name in CHOSEN]
    + [{name: x for name, x in CHOSEN.items() if name != absent} for absent in CHOSEN]
    + [CHOSEN | bad for bad in ({"max_gaussians": 0}, {"downscale": 0.5}, {"batch_size": 4097}, {"prune_opacity": 1})],
)
def test_a_resolved_config_keeps_the_limits_and_leaves_nothing_unset(values):
    with pytest.raises(ValidationError):
        ResolvedConfig.model_validate(values)
