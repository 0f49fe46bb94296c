"""Numbers as people write them, and at their extremes."""

import re

import pytest

from splatapp.config.files import merge_options, parse_assignments, read_options
from splatapp.core.errors import InputError
from splatapp.experiments.sweep.grid import read_sweep
from tests.experiments.commands import command
from tests.support import ROOT, SAMPLE, tiny_arguments

RUN = ROOT / "tests" / "fixtures" / "run-v1-finished"
GROUPED = ["150.000", "150,000", "150 000", "150\xa0000", "150\u202f000", "150'000", "150\u2019000"]


def swept(tmp_path, axis):
    (tmp_path / "a.yaml").write_text(f"capture: x\nsweep:\n  {axis}\n", encoding="utf-8")
    return [cell.config for cell in read_sweep(tmp_path / "a.yaml", parse_assignments([]))]


@pytest.mark.parametrize("text", GROUPED)
def test_a_thousands_separator_is_refused_wherever_a_count_is_given(tmp_path, text):
    (tmp_path / "b.yaml").write_text(f"max_gaussians: {text}", encoding="utf-8")
    for read in (
        lambda: merge_options(parse_assignments([f"max_gaussians={text}"])),
        lambda: merge_options(read_options(tmp_path / "b.yaml")),
        lambda: swept(tmp_path, f"max_gaussians:\n  - 20\n  - {text}"),
    ):
        with pytest.raises(InputError, match="If you mean 150000"):
            read()
    for arguments in (["train", SAMPLE, "--dry-run"], ["export", RUN, tmp_path / "a.ply"]):
        status, _, said = command(*arguments, "--max-gaussians", text)
        assert status == 2 and "--max-gaussians" in said


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("steps=1.500.000", "If you mean 1500000"),
        ("time_limit=3.600", "3600 or 3.6 seconds"),
        ("time_limit=1.800s", "1800 or 1.8 seconds"),
        ("timeout_seconds=1.200", "1200 or 1.2 seconds"),
        ("downscale=1,5", "decimal point"),
        ("lr_means=1,6e-4", "decimal point"),
    ],
)
def test_other_doubtful_numbers_are_refused(assignment, message):
    with pytest.raises(InputError, match=message):
        merge_options(parse_assignments([assignment]))


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("steps", "150_000", 150_000),
        ("steps", "1.5e5", 150_000),
        ("steps", "1.500e5", 150_000),
        ("steps", "150.0", 150),
        ("steps", "150000.000", 150_000),
        ("downscale", "1.500", 1.5),
        ("time_limit", "1.125", 1.125),
        ("time_limit", "1e-05", 1e-5),
        ("time_limit", "1.500h", 5400),
    ],
)
def test_plain_numbers_keep_their_value(key, text, value):
    assert getattr(merge_options(parse_assignments([f"{key}={text}"])), key) == value


@pytest.mark.parametrize(
    ("axis", "number"),
    [
        ("steps: [1,500, 3,250]", "1,500"),
        ("steps: [500, 1,500]", "1,500"),
        ("seed: [150,000]", "150,000"),
        ("l2_weight: [0,5, 1,25]", "0,5"),
        ("variants: {few: {max_gaussians: 1,500}}", "1,500"),
        ("variants: {few: {loss: 'a.py:A', loss_options: {weight: 0,5, other: 1}}}", "0,5"),
    ],
)
def test_a_comma_inside_brackets_does_not_split_a_number(tmp_path, axis, number):
    with pytest.raises(InputError, match=re.escape(f"line 3: {number} may be one number or two")):
        swept(tmp_path, axis)


@pytest.mark.parametrize(
    ("axis", "seeds"),
    [("[0,1,2]", [0, 1, 2]), ("[100,200]", [100, 200]), ("[0,1, 2]", [0, 1, 2]), ("['1','500', 3]", [1, 500, 3])],
)
def test_a_list_needs_no_spaces(tmp_path, axis, seeds):
    assert [config.seed for config in swept(tmp_path, f"seed: {axis}")] == seeds


LARGEST = {"photo_memory_gb": "1e308", "photo_disk_gb": "1e308", "save_minutes": "1e308"}
LARGEST |= dict.fromkeys(["seed", "max_gaussians"], 2**63 - 1)
LARGEST |= dict.fromkeys(["keep_checkpoints", "slice_bytes", "holdout", "save_every"], "9" * 100)
SMALLEST = dict.fromkeys(
    ["grow_every", "grow_from", "score_every", "photo_memory_gb", "photo_disk_gb", "sh_until", "seed_scale"], "1e-320"
)


@pytest.mark.parametrize("options", [LARGEST, SMALLEST, {"steps": "null", "time_limit": "1e-320"}])
def test_extreme_values_train_and_their_config_is_read_back(tmp_path, options):
    arguments = tiny_arguments(tmp_path, **{"steps": 3, "downscale": 24, "stereo_seeds": 0, "holdout": 24} | options)
    assert command(*arguments).status == 0
    assert "finished already" in command("train", "--resume", tmp_path).out


@pytest.mark.parametrize("key", ["steps", "max_gaussians", "keep_checkpoints"])
def test_a_count_that_no_float_holds_is_refused(key):
    with pytest.raises(InputError, match="100 digits"):
        merge_options(parse_assignments([f"{key}={'9' * 400}"]))
