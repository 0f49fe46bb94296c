"""Small runs for tests: in this process, or through the real command."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from splatapp.capture.capture import open_capture
from splatapp.config.options import Config
from splatapp.core.control import ControlFlags
from splatapp.parallel.group import Group
from splatapp.render.choose import choose_engine
from splatapp.render.cuda import selfcheck
from splatapp.render.cuda.build import is_gsplat_built
from splatapp.train.densify.population import Population
from splatapp.train.events import Stepped, Stopped
from splatapp.train.job import Job
from splatapp.train.plan import make_plan
from splatapp.train.plugins import load_plugins
from splatapp.train.results.evaluate import score_views
from splatapp.train.run import run_job
from splatapp.train.setup.trainer import build_trainer
from splatapp.train.step.batch import next_batch
from splatapp.train.step.buffers import ExactBuffers
from splatapp.train.step.collectives import StepCollectives
from splatapp.train.step.inputs import StepRequest, prepare_inputs
from splatapp.train.step.sampler import Visit
from splatapp.train.step.schedule import step_settings
from splatapp.train.step.step import differentiate

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data" / "sample"
# One thread, because a second would spin against the other test worker. Tests of threads ask for more.
TINY = {"steps": 120, "max_gaussians": 1500, "downscale": 7, "threads": 1, "exposure": False, "sky": False}
BRIEF = {"steps": 4, "max_gaussians": 200, "downscale": 16, "stereo_seeds": 0, "snapshots": 2}
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals or limits")


@contextmanager
def named_engine(name, gpu=0):
    if name == "doubles":
        from tests.render.gsplat_doubles import doubled_engine

        with doubled_engine() as engine:
            yield engine
    elif name == "interpreted":
        pytest.importorskip("triton", reason="Triton has wheels for Linux only")
        from tests.render.triton_offline import interpreted

        with interpreted():
            yield selfcheck.triton_engine(torch.device("cpu"))
    elif name == "gsplat":
        if not is_gsplat_built():
            pytest.skip("needs gsplat's extension: splat doctor --build")
        yield choose_engine("cuda", pytest.fail, gpu, gpu_engine=name)
    else:
        yield choose_engine(name, pytest.fail, gpu, gpu_engine="triton")


def tiny_config(**options):
    return Config(**{"capture": SAMPLE, "device": "cpu", **TINY, **options})


def tiny_trainer(engine=None, group=None, warn=lambda _: None, **options):
    """A run that is ready for its first step."""
    engine, group = engine or choose_engine("cpu", pytest.fail), group or Group()
    config = tiny_config(**options)
    group.connect(engine.device, 60)
    capture = open_capture(config.capture, config)
    plan, plugins = make_plan(config, capture, engine.device_kind, group.size), load_plugins(config, lambda _: None)
    return build_trainer(plan, capture, engine, group, warn, plugins=plugins)


def gradients_of(trainer, views, sh_degree):
    """Of a batch of these views, on photos of full size."""
    state, config = trainer.state, trainer.plan.config.model_copy(update={"coarse_until": 0})
    batch = next_batch(
        SimpleNamespace(visits=lambda _: [Visit(view, False) for view in views]), state, trainer.scene, config
    )
    settings = replace(step_settings(state.counters, trainer.scene, config), sh_degree=sh_degree)
    runtime = trainer.runtime
    inputs, buffers = (
        prepare_inputs(runtime, state.corrections, StepRequest(batch, settings)),
        ExactBuffers(runtime.engine),
    )
    return differentiate(runtime, trainer.objective, state, inputs, buffers, StepCollectives(runtime.group))


def population_of(trainer, previous_progress=0.0):
    return Population(trainer.state, trainer.runtime, trainer.plan, previous_progress)


def psnrs_of(trainer):
    return [view.psnr for view in score_views(trainer.state, trainer.runtime, trainer.scene, trainer.plan.config)]


def train(out, on_event=None, flags=None, overwrite=False, **options):
    """Returns the events."""
    events = []

    def listen(event):
        events.append(event)
        if on_event:
            on_event(event)

    run_job(Job(config=tiny_config(**options), out=out, overwrite=overwrite), Group(), listen, flags or ControlFlags())
    return events


def train_until(run, step, **options):
    flags = ControlFlags()

    def stop(event):
        if isinstance(event, Stepped) and event.step == step - 1:
            flags.stop_signal = signal.SIGTERM

    events = train(run, stop, flags, **options)
    assert events[-1] == Stopped(run, step)


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def tiny_arguments(out, **options):
    """Later flags win, so a test may add its own."""
    settings = {"device": "cpu", **TINY, **options}
    return [
        "train",
        SAMPLE,
        "--out",
        out,
        *(word for key, value in settings.items() for word in ("--set", f"{key}={value}")),
    ]


def splat(*arguments, **keywords):
    command = [sys.executable, "-m", "splatapp", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, check=False, **keywords)


@contextmanager
def started(*arguments, prefix=(sys.executable, "-m", "splatapp")):
    """A running command, which is ended with all its children afterwards."""
    command = [*prefix, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                member.kill()
            process.communicate()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


def checkpoint_steps(run):
    return sorted(int(path.name[5:]) for path in (run / "checkpoints").glob("step-*") if path.name[5:].isdigit())


def ply_columns(path, *names):
    from plyfile import PlyData

    vertices = PlyData.read(path)["vertex"]
    return np.stack([vertices[name] for name in names], axis=1)


def contents(folder):
    """Every file's bytes, by its path in the folder."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
