"""Sharded jobs through the real command: results, signals and faults."""

import re
import shutil
import signal
import socket
import sys
import time

import psutil
import pytest
import torch

from splatapp.core.control import ECHO_SECONDS
from splatapp.runs.folder import RunFolder
from tests.support import (
    SAMPLE,
    checkpoint_steps,
    metrics_of,
    posix_only,
    splat,
    started,
    tiny_arguments,
    train,
    wait_until,
)

OPTIONS = {"steps": 240, "batch_size": 3, "save_every": 20, "slice_bytes": 20_000}
ENDLESS = {"steps": 10**6, "save_every": 20, "ranks": 2, "stereo_seeds": 0}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    train(run, **OPTIONS)
    return run


def assert_same_model(run, alone):
    assert (run / "splats.ply").read_bytes() == (alone / "splats.ply").read_bytes()
    assert metrics_of(run)["views"] == metrics_of(alone)["views"]


def workers_of(launcher):
    return sorted(launcher.children(), key=lambda worker: worker.environ()["RANK"])


def all_gone(processes):
    try:
        return not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)
    except psutil.NoSuchProcess:
        return False


@posix_only
def test_begun_on_two_ranks_stopped_by_ctrl_c_and_finished_on_three_and_on_one(tmp_path, alone):
    run = tmp_path / "run"
    with started(*tiny_arguments(run, **OPTIONS), "--ranks", 2) as launcher:
        wait_until(lambda: checkpoint_steps(run))
        for process in [launcher, *launcher.children()]:  # as a terminal does
            process.send_signal(signal.SIGINT)
        output = launcher.communicate()[0]
    assert launcher.returncode == 130 and output.count("--resume") == output.count("to train on") == 1
    assert checkpoint_steps(run)[-1] < 240
    for ranks in (3, 1):
        copy = shutil.copytree(run, tmp_path / str(ranks))
        result = splat("train", "--resume", copy, "--ranks", ranks)
        assert result.returncode == 0, result.stderr
        assert_same_model(copy, alone)
        assert metrics_of(copy)["ranks"] == ranks
    sharded, lone = (re.findall(rb'base64,[^"]+', (tmp_path / x / "report.html").read_bytes()) for x in "31")
    assert len(lone) == 10 and sharded == lone


def test_two_torchrun_agents_train_one_model_with_no_shared_folder(tmp_path, alone, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def agent(node):
        meeting = ["--nnodes=2", f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        prefix = [sys.executable, "-m", "torch.distributed.run", *meeting, "--local-addr=127.0.0.1", "-m", "splatapp"]
        return started(*tiny_arguments(tmp_path / str(node), threads=1, **OPTIONS), prefix=prefix)

    with agent(0) as first, agent(1) as second:
        outputs = [process.communicate(timeout=200)[0] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), outputs
    assert_same_model(tmp_path / "0", alone)
    assert not (tmp_path / "1").exists() and "PSNR" not in outputs[1]


@posix_only
@pytest.mark.parametrize(
    ("rank", "number", "message"),
    [
        (0, "SIGKILL", "rank 0 was killed"),
        (1, "SIGKILL", "rank 1 was killed"),
        (1, "SIGSTOP", "rank 1 stopped answering"),
    ],
)
def test_a_lost_rank_ends_the_job_and_the_checkpoint_survives(tmp_path, rank, number, message):
    with started(*tiny_arguments(tmp_path, timeout_seconds=8, **ENDLESS)) as launcher:
        wait_until(lambda: checkpoint_steps(tmp_path))
        workers = workers_of(launcher)
        workers[rank].send_signal(getattr(signal, number))
        output = launcher.communicate(timeout=60)[0]
    assert launcher.returncode == 1 and message in output and "Traceback" not in output and all_gone(workers)
    assert RunFolder(tmp_path).newest_checkpoint(pytest.fail).manifest.options["batch_size"] == 2


@posix_only
def test_a_second_ctrl_c_ends_a_job_with_a_stuck_rank(tmp_path):
    with started(*tiny_arguments(tmp_path, **ENDLESS)) as launcher:
        wait_until(lambda: checkpoint_steps(tmp_path))
        workers = workers_of(launcher)
        workers[1].suspend()
        launcher.send_signal(signal.SIGINT)
        time.sleep(ECHO_SECONDS + 0.5)
        launcher.send_signal(signal.SIGINT)
        launcher.communicate(timeout=30)
    assert launcher.returncode == 130 and all_gone(workers)


def test_workers_do_not_outlive_a_killed_launcher(tmp_path):
    with started(*tiny_arguments(tmp_path, **ENDLESS)) as launcher:
        wait_until(lambda: checkpoint_steps(tmp_path))
        workers = workers_of(launcher)
        assert len(workers) == 2
        launcher.kill()
        wait_until(lambda: all_gone(workers), 30)


def test_one_ranks_bad_photo_is_the_jobs_error(tmp_path):
    capture = shutil.copytree(SAMPLE, tmp_path / "capture")
    photo = capture / "images" / "008.jpg"  # the second held-out photo, so rank 1's
    photo.write_bytes(photo.read_bytes()[:9000])
    result = splat("train", capture, "--out", tmp_path / "run", "--ranks", 2, "--downscale", 8, "--device", "cpu")
    assert result.returncode == 2 and result.stderr.count("008.jpg") == 1 and "Traceback" not in result.stderr


@pytest.mark.cuda
def test_a_run_on_every_gpu_finishes(tmp_path, alone):
    arguments = tiny_arguments(tmp_path, **OPTIONS, device="cuda", ranks=torch.cuda.device_count())
    assert splat(*arguments).returncode == 0
    assert metrics_of(tmp_path)["psnr"] == pytest.approx(metrics_of(alone)["psnr"], abs=0.3)


@pytest.mark.parametrize("strategy", ["original", "mcmc"])
def test_the_other_strategies_give_the_same_model_on_two_ranks(tmp_path, strategy):
    options = {"strategy": strategy, "batch_size": 2, "exposure": True, "antialiased": True}
    train(tmp_path / "one", **options)
    result = splat(*tiny_arguments(tmp_path / "two", ranks=2, **options))
    assert result.returncode == 0, result.stderr
    assert_same_model(tmp_path / "two", tmp_path / "one")


def test_ranks_with_no_view_and_no_gaussians_follow_the_first_ranks_clock(tmp_path):
    options = {"steps": "null", "time_limit": 15, "max_gaussians": 2, "batch_size": 1, "refine_poses": True}
    result = splat(*tiny_arguments(tmp_path, ranks=3, **options))
    assert result.returncode == 0, result.stderr
    assert metrics_of(tmp_path)["steps"] >= 1 and metrics_of(tmp_path)["gaussians"] <= 2
