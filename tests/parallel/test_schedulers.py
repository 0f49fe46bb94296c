"""The Slurm and torchrun recipes, taken from the docs, and what they promise about signals."""

import os
import re
import signal
import socket
import sys

import psutil
import pytest
import torch

from splatapp.core.errors import InputError
from splatapp.parallel.environment import Placement
from splatapp.parallel.group import Group
from splatapp.runs.folder import RunFolder
from tests.support import ROOT, checkpoint_steps, put, started, tiny_arguments, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="clusters run Linux")
NEVER_SAVES = {"steps": 10**6, "save_every": 10**6, "downscale": 16, "max_gaussians": 200, "stereo_seeds": 0}
SRUN = b"""#!/bin/bash
while [[ $1 == --* ]]; do shift; done
for task in 0 1; do SLURM_PROCID=$task SLURM_LOCALID=$task "$@" & tasks+=($!); done
for task in "${tasks[@]}"; do wait $task; echo "task ended with $?"; done
"""


def recipe(word, run):
    """The docs' script that has this word, for two local ranks that train a tiny run."""
    page = (ROOT / "docs" / "sharding.md").read_text()
    (script,) = [x for x in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if word in x]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = " ".join(f'"{x}"' for x in tiny_arguments(run, **NEVER_SAVES))
    return script.replace("train CAPTURE --out RUN", arguments).replace("29500", str(port))


def ranks_in_training(job, run):
    wait_until(lambda: (run / "curves.jsonl").exists() or job.poll() is not None)
    assert job.poll() is None, job.communicate()[0]
    ranks = [x for x in job.children(recursive=True) if "RANK" in x.environ()]
    assert len(ranks) == 2
    return sorted(ranks, key=lambda x: x.environ()["RANK"])


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def test_the_slurm_script_saves_on_sigusr1_and_saves_and_stops_on_sigterm(tmp_path, monkeypatch):
    programs = {"srun": SRUN, "scontrol": b"#!/bin/sh\necho 127.0.0.1"}
    programs["splat"] = f'#!/bin/sh\nexec "{sys.executable}" -m splatapp "$@"'.encode()
    put(tmp_path, programs)
    for name in programs:
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name, value in {"NTASKS": 2, "NTASKS_PER_NODE": 2, "CPUS_PER_TASK": 1, "JOB_NODELIST": "here"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    run = tmp_path / "run"
    script = recipe("#SBATCH", run)
    assert re.search("#SBATCH.*--cpus-per-task", script) and re.search("srun --cpus-per-task", script)
    with started("-c", script, prefix=["bash"]) as job:
        ranks = ranks_in_training(job, run)
        for rank in ranks:
            rank.send_signal(signal.SIGUSR1)
        wait_until(lambda: checkpoint_steps(run), 30)
        asked = checkpoint_steps(run)[-1]
        for rank in ranks:
            rank.send_signal(signal.SIGTERM)
        output = job.communicate(timeout=60)[0]
    assert output.count("task ended with 143") == 2 and checkpoint_steps(run)[-1] > asked, output


def test_the_torchrun_command_outlasts_sigusr1_and_its_workers_save_if_it_dies(tmp_path):
    script = recipe("--nnodes", tmp_path).replace("exec torchrun", f'exec "{sys.executable}" -m torch.distributed.run')
    script = script.replace("--nnodes 2", "--nnodes 1 --local-addr 127.0.0.1").replace("-node 8", "-node 2")
    with started("-c", script.replace("NODE", "0").replace("HOST0", "127.0.0.1"), prefix=["bash"]) as torchrun:
        ranks = ranks_in_training(torchrun, tmp_path)
        try:
            assert torchrun.environ()["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == "600"
            for process in (torchrun, ranks[1]):
                process.send_signal(signal.SIGUSR1)
            wait_until(lambda: checkpoint_steps(tmp_path), 30)
            asked = checkpoint_steps(tmp_path)[-1]
            assert torchrun.poll() is None
            torchrun.kill()
            output = torchrun.communicate(timeout=60)[0]  # the workers hold the pipe until they end
        finally:
            for rank in psutil.wait_procs(ranks, timeout=0)[1]:
                rank.kill()
    assert RunFolder(tmp_path).newest_checkpoint(pytest.fail).manifest.counters.step > asked
    assert "--resume" in output and "Traceback" not in output


def test_ranks_on_gpus_without_nccl_are_told_so(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    Group().connect(torch.device("cuda"), 1)
    with pytest.raises(InputError, match=r"2 ranks on GPUs need NCCL.*\nTrain on one rank"):
        Group(Placement(0, 2, 0, 2)).connect(torch.device("cuda"), 1)
