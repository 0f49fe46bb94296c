"""Choosing the GPU, and saying why it cannot be used."""

import importlib.util
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from splatapp.core.errors import InputError, SplatError
from splatapp.render import choose
from splatapp.render.cuda import build, rasteriser, selfcheck
from splatapp.render.differentiable import render_params
from splatapp.train.setup import start
from tests.render.gsplat_doubles import EXTENSION, doubled_engine
from tests.render.scenes import random_camera, random_params
from tests.support import train

COMPILER_LOG = "Error building extension: [1/9] nvcc\nx.cu(3): error: unsupported GNU version\nninja: stop"


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)


def backend_is(monkeypatch, load):
    monkeypatch.delitem(sys.modules, "gsplat.cuda._backend", raising=False)  # on a GPU, another test has loaded it
    monkeypatch.setattr(build, "importlib", SimpleNamespace(import_module=lambda _: load(), util=importlib.util))


def failing_build():
    raise RuntimeError(COMPILER_LOG)


@pytest.mark.parametrize(
    ("load", "cause"), [(failing_build, "unsupported GNU version"), (lambda: SimpleNamespace(_C=None), "no nvcc")]
)
def test_a_failed_build_is_reported_before_any_data_loads(one_gpu, monkeypatch, tmp_path, load, cause):
    backend_is(monkeypatch, load)
    monkeypatch.setattr(start, "open_capture", pytest.fail)
    with pytest.raises(SplatError, match=f"(?s){cause}.*--device cpu"):
        train(tmp_path / "run", device="cuda")
    warnings = []
    assert choose.choose_engine("auto", warnings.append).name == "cpu"
    assert cause in warnings[0]


def test_auto_takes_a_gpu_that_works_and_not_one_that_does_not(one_gpu, monkeypatch):
    with doubled_engine() as engine:
        monkeypatch.setattr(selfcheck, "_triton_engine", lambda *_: engine)
        monkeypatch.setattr(selfcheck, "kernel_faults", lambda _: {"adam": None})
        assert choose.choose_engine("auto", pytest.fail) is engine
        monkeypatch.setattr(EXTENSION, "spherical_harmonics_fwd", lambda *_: failing_build())
        with pytest.raises(SplatError, match="does not run on this GPU"):
            choose.choose_engine("cuda", pytest.fail)
        monkeypatch.setattr(torch.cuda, "set_device", Mock(side_effect=RuntimeError("CUDA error: out of memory")))
        with pytest.raises(SplatError, match="GPU 0 has no free memory"):
            choose.choose_engine("cuda", pytest.fail)


def test_a_loaded_gsplat_takes_no_lock(one_gpu, monkeypatch):
    monkeypatch.setattr(build, "FileLock", pytest.fail)
    with doubled_engine():
        assert build.require_gsplat() is EXTENSION


def test_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    backend_is(monkeypatch, pytest.fail)
    assert choose.choose_engine("auto", pytest.fail).name == "cpu"
    with pytest.raises(InputError, match="--device cpu"):
        choose.choose_engine("cuda", pytest.fail)


def test_more_ranks_than_gpus(one_gpu):
    with pytest.raises(InputError, match="4 ranks need 4 GPUs, and this machine shows 1"):
        start.ready_engine("auto", 4, pytest.fail)


def test_past_gsplats_int32_limit(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(rasteriser, "GSPLAT_LIMIT", 100)
    with doubled_engine() as engine, pytest.raises(SplatError, match=r"pairs in one view.*--max-gaussians"):
        render_params(engine, random_params(rng, 20, 0, "opaque"), random_camera(rng, 100, 100))


def test_the_doubles_refuse_what_gsplat_would_misread():
    arguments = torch.zeros(1, 2, 2), torch.ones(1, 2, 2, dtype=torch.int64), torch.ones(1, 2), None, None
    with pytest.raises(AssertionError, match=r"radii is torch\.int64"):
        EXTENSION.intersect_tile(*arguments, 1, 16, 1, 1, True, False)
