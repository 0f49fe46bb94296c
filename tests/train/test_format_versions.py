"""What an earlier release stored must open, whole, and go on."""

import shutil

import pytest
import torch

from splatapp.core.requests import Requests
from splatapp.parallel.group import Group
from splatapp.train.coverage import describe_run
from splatapp.train.events import Stepped
from splatapp.train.run_folder import RunFolder
from splatapp.train.shard import from_stored
from splatapp.train.start import Job, run_job
from tests.support import ROOT, SAMPLE, metrics_of


def test_a_version_1_run_opens_and_finishes(tmp_path):
    run = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1", tmp_path / "run")
    report = describe_run(run, pytest.fail)
    assert (report["step"], report["finished"], report["train_views"]) == (50, False, 42)
    (part,) = RunFolder(run).newest_checkpoint(pytest.fail).read_parts()
    columns = from_stored(part)
    assert columns["table"].shape == (report["gaussians"], 24) and torch.all(columns["moments"][:, 1, :3] > 0)

    config, events = RunFolder(run).read_config().model_copy(update={"capture": SAMPLE}), []
    run_job(Job(config=config, out=run), Group(), events.append, Requests())
    assert [event.step for event in events if isinstance(event, Stepped)] == list(range(51, 61))
    assert metrics_of(run)["psnr"] > 16
