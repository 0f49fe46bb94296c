import re

import pytest

from splatapp.config.files import merge_options, parse_assignments, read_options
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.experiments.names import file_names
from splatapp.experiments.sweep.devices import Devices
from splatapp.experiments.sweep.grid import read_sweep
from splatapp.train.step.schedule import active_sh_degree, crosses
from tests.support import ROOT, SAMPLE

CONFIGS = ROOT / "configs"


def cells_of(tmp_path, text, *assignments):
    (tmp_path / "s.yaml").write_text(f"capture: garden\n{text}")
    return {cell.name: cell.config for cell in read_sweep(tmp_path / "s.yaml", parse_assignments(assignments))}


def test_a_grid(tmp_path):
    cells = cells_of(tmp_path, "time_limit: 5m\nsweep: {steps: [500, 1_000], lr_sh: [1e-4, 0]}", "seed=7")
    assert {name: (x.steps, x.lr_sh, x.seed, x.time_limit) for name, x in cells.items()} == {
        "steps-500_lr_sh-0.0001": (500, 1e-4, 7, None),
        "steps-500_lr_sh-0": (500, 0, 7, None),
        "steps-1000_lr_sh-0.0001": (1000, 1e-4, 7, None),
        "steps-1000_lr_sh-0": (1000, 0, 7, None),
    }


@pytest.mark.parametrize(
    "variants", ["{base: , more: {extends: b.yaml}}", "[name: base, {name: more, extends: b.yaml}]"]
)
def test_variants_over_captures_and_seeds(tmp_path, variants):
    (tmp_path / "b.yaml").write_text("steps: 9\nseed: 5")
    captures = "[a/scene, {capture: b/scene, images: images_2}]"
    cells = cells_of(tmp_path, f"steps: 3\nsweep:\n  capture: {captures}\n  variants: {variants}\n  seed: [1]")
    assert {name: (x.capture, x.images, x.steps, x.seed) for name, x in cells.items()} == {
        "a-scene_base_seed-1": (tmp_path / "a" / "scene", None, 3, 1),
        "a-scene_more_seed-1": (tmp_path / "a" / "scene", None, 9, 1),
        "b-scene_base_seed-1": (tmp_path / "b" / "scene", "images_2", 3, 1),
        "b-scene_more_seed-1": (tmp_path / "b" / "scene", "images_2", 9, 1),
    }


def test_plugins_and_their_options_can_be_swept(tmp_path):
    cells = cells_of(tmp_path, "sweep: {loss_options.w: [1e-4], loss: [a.py:A, a.py:B]}", "loss_options.k=2")
    assert {name: (x.loss, x.loss_options) for name, x in cells.items()} == {
        f"loss_options.w-0.0001_loss-{name}": (f"{tmp_path / 'a.py'}:{name}", {"w": 1e-4, "k": 2}) for name in "AB"
    }


@pytest.mark.parametrize("spelling", ["grow_until", "densify_until"])
def test_either_spelling_of_an_axis_gives_the_same_runs(tmp_path, spelling):
    cells = cells_of(tmp_path, f"grow_until: 0.9\nsweep: {{{spelling}: [0.25, 0.5]}}")
    assert {name: x.grow_until for name, x in cells.items()} == {"grow_until-0.25": 0.25, "grow_until-0.5": 0.5}
    for fixed in ("grow_until=0", "densify_until=0"):
        with pytest.raises(InputError, match=f"{spelling} is swept, so --set cannot"):
            cells_of(tmp_path, f"sweep: {{{spelling}: [0.25]}}", fixed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 5", "nothing is swept"),
        ("sweep: [steps]", "expected options with lists"),
        ("sweep: {seeds: [0, 1]}", "line 2: there is no option 'seeds'. Did you mean seed"),
        ("sweep: {variant: {a: {}}}", "Did you mean variants"),
        ("sweep:\n  steps:\n  - 5\n  - 0", "line 5: steps is '0'"),
        ("sweep: {seed: []}", "seed lists nothing"),
        ("sweep: {lr_sh: [1e-4, 0.0001]}", "lr_sh lists 0.0001 twice"),
        ("sweep: {variants: [{steps: 5}]}", "needs a `name`"),
        ("sweep: {variants: {a: {stepz: 5}}}", "Did you mean steps"),
        ("sweep: {seed: [1], variants: {a: {seed: 5}}}", "seed is also set"),
        ("sweep: {densify_from: [0.1, 1e-1]}", "densify_from lists 0.1 twice"),
        ("sweep: {densify_from: [0], grow_from: [0]}", "two spellings"),
        ("sweep: {densify_from: [0], variants: {a: {grow_from: 0}}}", "two spellings"),
        ("sweep: {capture: [{images: small}]}", "names no capture"),
        ("sweep: {variants: {a: {capture: null}}}", "a has no capture"),
        ("sweep: {threads: [1, 2]}", "threads is swept, so --set cannot"),
        pytest.param(f"sweep: {{seed: &a {list(range(2, 30))}, steps: *a, holdout: *a}}", "21,952 runs", id="huge"),
    ],
)
def test_mistakes(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"s\.yaml.*{re.escape(message)}"):
        cells_of(tmp_path, text, "threads=1")


def test_a_swept_length_cannot_be_overridden_by_the_other_way_to_end(tmp_path):
    with pytest.raises(InputError, match="steps is swept, so --set cannot"):
        cells_of(tmp_path, "sweep: {steps: [5, 9]}", "time_limit=1m")


def test_file_names_are_safe_and_distinct():
    names = ["../up", "a/b", "a:b", "A-B", "", "..", "nul", "CON.txt", "é" * 300, "é" * 301, "\udcff", "plain.jpg"]
    safe = file_names(names)
    assert len({name.casefold() for name in safe}) == len(names)
    assert all(re.fullmatch(r"\w[\w.-]*", name) and len(name.encode()) <= 100 for name in safe)
    assert not {"nul", "con"} & {name.lower().partition(".")[0] for name in safe}
    assert safe[-1] == "plain.jpg"


def test_a_cell_has_its_gpus_or_the_cpu_to_itself():
    devices = Devices(["4", "5", "7"], cells=9)
    pair, single = devices.take(Config(ranks=2)), devices.take(Config())
    assert (pair.gpus, single.gpus, devices.take(Config())) == (("4", "5"), ("7",), None)
    devices.give_back(single)
    assert devices.take(Config(ranks=2)) is devices.take(Config(device="cpu")) is None
    devices.give_back(pair)
    assert devices.take(Config(device="cpu")) is not None
    assert devices.take(Config()) is None


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_load(path):
    if "\nsweep:" in path.read_text():
        assert len(read_sweep(path, parse_assignments([]))) == 18
    else:
        assert merge_options(read_options(path)).capture in (None, SAMPLE.resolve())


def test_the_benchmark_has_the_standard_sizes_and_split():
    configs = [cell.config for cell in read_sweep(CONFIGS / "mipnerf360.yaml", parse_assignments([]))]
    assert {(config.downscale, config.holdout) for config in configs} == {(1, 8)}
    assert {x.capture.name for x in configs if x.images == "images_2"} == {"bonsai", "counter", "kitchen", "room"}
    assert len({x.capture.name for x in configs if x.images == "images_4"}) == 5


def test_the_papers_schedules_fall_on_its_steps():
    config = merge_options(read_options(CONFIGS / "paper.yaml"))
    rounds = [
        step
        for step in range(1, config.steps)
        if crosses(config.grow_every, (step - 1) / config.steps, step / config.steps)
        and config.grow_from <= step / config.steps <= config.grow_until
    ]
    assert rounds == list(range(600, 15_000, 100))
    assert [active_sh_degree(config, step / config.steps) for step in (999, 1001, 2001, 2999, 3000)] == [0, 1, 2, 2, 3]
