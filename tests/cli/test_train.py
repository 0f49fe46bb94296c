"""The real command, in its own process."""

import json
import random
import signal
import subprocess
import sys
import time

import pytest

from tests.support import SAMPLE, checkpoint_steps, posix_only, splat, started, tiny_arguments, train, wait_until

LONGER = {"steps": 1200, "save_every": 40, "downscale": 14, "stereo_seeds": 0}


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    run = tmp_path_factory.mktemp("uninterrupted")
    train(run, **LONGER | {"save_every": None})
    return (run / "splats.ply").read_bytes()


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "splatapp", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "splat" in result.stdout and "typer" in imported and not imported & {"torch", "numba", "numpy"}


def test_a_run_with_flags_then_its_config_then_inspect(tmp_path):
    flags = ["--steps", 30, "--max-gaussians", 900, "--downscale", 8, "--holdout", 12, "--seed", 3, "--device", "cpu"]
    first = splat("train", SAMPLE, *flags, cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    assert "44 to train on, 4 held out, at 56x42" in first.stdout and "PSNR" in first.stdout
    assert all(word in first.stderr for word in ("100%", "step 30", "loss", "Gaussians", "left"))
    run = tmp_path / "runs" / "sample"
    assert splat("train", "--config", run / "config.yaml", "--out", tmp_path / "again").returncode == 0
    assert (tmp_path / "again" / "splats.ply").read_bytes() == (run / "splats.ply").read_bytes()
    assert "fewer than three photos see" in splat("inspect", run).stdout
    assert json.loads(splat("inspect", run, "--json").stdout)["test_views"] == 4


@pytest.mark.parametrize("capture", [SAMPLE, SAMPLE / "images"])
def test_a_dry_run_writes_nothing(tmp_path, capture):
    result = splat("train", capture, "--dry-run", "--device", "cpu", cwd=tmp_path)
    assert result.returncode == 0 and not list(tmp_path.iterdir())
    assert all(word in result.stdout for word in ("steps", "448x336", "Gaussians", "memory", "disk"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "no capture is given"),
        (["train", "nowhere"], "nowhere: no such folder"),
        (["train", SAMPLE, "--steps", 0], "steps is 0"),
        (["train", SAMPLE, "--set", "sh_degre=1"], "Did you mean sh_degree"),
        (["train", SAMPLE, "--config", "absent.yaml"], "absent.yaml"),
        (["train", SAMPLE, "--downscale", 100], "Lower --downscale"),
        (["train", "--resume", "nowhere"], "not a run"),
        (["train", "--resume", "a", "--out", "b"], "takes no --out"),
        (["inspect", "nowhere"], "nowhere"),
    ],
)
def test_mistakes_exit_2_with_a_short_message(tmp_path, arguments, message):
    result = splat(*arguments, cwd=tmp_path)
    assert result.returncode == 2 and message in result.stderr and len(result.stderr.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


@posix_only
def test_signals_save_and_the_run_ends_with_the_same_bytes(tmp_path, wanted):
    arguments = tiny_arguments(tmp_path, **LONGER)
    for number in (signal.SIGINT, signal.SIGTERM):
        earlier = checkpoint_steps(tmp_path)
        with started(*arguments) as process:
            wait_until(lambda: checkpoint_steps(tmp_path) != earlier)  # noqa: B023
            process.send_signal(signal.SIGUSR1)
            assert any("Saved" in line for line in iter(process.stdout.readline, ""))
            process.send_signal(number)
            output = process.stdout.read()
        assert process.wait() == 128 + number and f"splat train --resume {tmp_path}" in output
        assert f"at step {checkpoint_steps(tmp_path)[-1]:,}." in output
        arguments = ["train", "--resume", tmp_path]
    assert splat(*arguments).returncode == 0 and (tmp_path / "splats.ply").read_bytes() == wanted


def test_killed_at_any_moment_the_run_ends_with_the_same_bytes(tmp_path, wanted):
    rng = random.Random(0)
    with started(*tiny_arguments(tmp_path, **LONGER | {"save_every": 3})):
        wait_until((tmp_path / "config.yaml").exists)
    for threads in (1, 3, 2):
        earlier = checkpoint_steps(tmp_path)
        with started("train", "--resume", tmp_path, "--threads", threads):
            wait_until(lambda: checkpoint_steps(tmp_path) != earlier)  # noqa: B023
            time.sleep(rng.uniform(0, 0.3))
    result = splat("train", "--resume", tmp_path, "--save-every", 500)
    assert result.returncode == 0 and "warning" not in result.stderr
    assert (tmp_path / "splats.ply").read_bytes() == wanted
