from pathlib import Path

import numpy as np
import pytest

from splatapp.core.config import Config
from splatapp.core.config_file import Options, merge_options, parse_assignments, read_options, to_yaml
from splatapp.core.draws import uniform
from splatapp.core.errors import InputError


def from_file(tmp_path, content):
    path = tmp_path / "options.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return merge_options(read_options(path))


def test_later_layers_win():
    layers = (Options("file", {"steps": 1, "seed": 2, "holdout": 3}), parse_assignments(["seed=5", "sh-degree = 1"]))
    config = merge_options(*layers, Options("flags", {"steps": 9}))
    assert (config.steps, config.seed, config.holdout, config.sh_degree) == (9, 5, 3, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_type_them(tmp_path, encoding):
    text = "# café\r\nlr_means: 1e-4\r\nsteps: 30_000\r\n\r\nmax_gaussians: 1e6\r\nseed: 010\r\ncapture: 2024"
    text += "\r\nthreads:\r\n"
    config = from_file(tmp_path, text.encode(encoding))
    assert (config.lr_means, config.steps, config.max_gaussians, config.seed) == (1e-4, 30_000, 10**6, 10)
    assert (config.capture, config.threads) == (tmp_path / "2024", None)


def test_a_home_folder_is_expanded(tmp_path):
    assert from_file(tmp_path, "capture: ~/garden").capture == Path.home() / "garden"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("step: 5", "no option 'step'. Did you mean steps"),
        ("steps: 0", "steps is '0', but it should be greater than or equal to 1"),
        ("device:", "device is empty"),
        ("steps: 2.5", "steps is '2.5'"),
        ("steps: yes", "steps is 'yes'"),
        ("lr_means: nan", "lr_means is 'nan'"),
        ("device: gpu", "'auto', 'cpu' or 'cuda'"),
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
        ("steps: [1, 2]", "line 1: an option takes one value"),
        ("steps: 1\n  seed: 2", "line 2: not valid YAML"),
        ("- steps", "expected lines of"),
        (b"\xff\x00\x01", "not valid YAML"),
        ("schema_version: 99", "Upgrade"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as caught:
        from_file(tmp_path, content)
    assert "options.yaml" in str(caught.value)


@pytest.mark.parametrize(("assignment", "message"), [("steps", "KEY=VALUE"), ("holdout=1", "every photo")])
def test_bad_assignments(assignment, message):
    with pytest.raises(InputError, match=message):
        merge_options(parse_assignments([assignment]))


def test_a_written_config_reads_back(tmp_path):
    config = Config(capture=tmp_path / "é: #1", steps=7, lr_means=1 / 3e5)
    assert from_file(tmp_path, to_yaml(config)) == config


def test_draws_depend_on_the_key_alone():
    ids = np.arange(20_000)
    draws = uniform(1, 2, ids)
    assert np.array_equal(uniform(1, 2, ids[::-7].astype(np.int32)), draws[::-7])
    assert np.histogram(draws, 10, (0, 1))[0].min() > 1800
    for other in (uniform(2, 2, ids), uniform(1, 3, ids), uniform(2, 1, ids), uniform(1, 2, ids, stream=1)):
        assert abs(np.corrcoef(draws, other)[0, 1]) < 0.03


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("90s", 90), ("5m", 300), ("1.5h", 5400), ("1h30m", 5400)])
def test_durations(text, seconds):
    config = merge_options(Options("file", {"steps": 100}), Options("flags", {"time_limit": text}))
    assert (config.time_limit, config.steps) == (seconds, None)


@pytest.mark.parametrize("values", [{"time_limit": x} for x in ("", "soon", "1h30", "0", "-5m")] + [{"steps": 5}])
def test_bad_durations_and_two_endings(values):
    with pytest.raises(InputError, match="time_limit"):
        merge_options(Options("flags", {"time_limit": "5m"} | values))
