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
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.cuda import build, gsplat_engine, rasteriser, selfcheck
from splatapp.render.differentiable import render_params
from splatapp.train.setup import start
from tests.render.gsplat_doubles import EXTENSION, doubled_engine
from tests.render.scenes import random_camera, random_params
from tests.support import tiny_config, train

COMPILER_LOG = "Error building extension: [1/9] nvcc\nx.cu(3): error: unsupported GNU version\nninja: stop"


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.delenv(selfcheck.NO_TRITON_VARIABLE, raising=False)


@pytest.fixture
def engines(one_gpu, monkeypatch):
    """Both GPU engines work. Ours is stood in for by the CPU's."""
    monkeypatch.setattr(selfcheck, "triton_fault", selfcheck.triton_fault.__wrapped__)
    monkeypatch.setattr(selfcheck, "has_triton", lambda: True)
    monkeypatch.setattr(selfcheck, "_still_answers", lambda _: True)
    monkeypatch.setattr(selfcheck, "triton_engine", lambda _: Ours())
    with doubled_engine() as engine:
        monkeypatch.setattr(gsplat_engine, "GsplatEngine", lambda _: engine)
        yield


class Ours(CpuEngine):
    name = "triton"


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler.\nPlease specify one.")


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
    monkeypatch.setenv(selfcheck.NO_TRITON_VARIABLE, "1")
    monkeypatch.setattr(start, "open_capture", pytest.fail)
    with pytest.raises(SplatError, match=f"(?s){cause}.*--device cpu"):
        train(tmp_path / "run", device="cuda")
    warnings = []
    assert choose.choose_engine("auto", warnings.append).name == "cpu"
    assert cause in warnings[0]


def test_our_engine_needs_no_gsplat(engines, monkeypatch):
    monkeypatch.setattr(choose, "require_gsplat", pytest.fail)
    assert choose.choose_engine("auto", pytest.fail).name == "triton"
    assert choose.build_for_ranks("auto", 1, pytest.fail)


def test_gsplat_can_be_chosen(engines, monkeypatch):
    monkeypatch.setattr(selfcheck, "triton_engine", pytest.fail)
    assert choose.choose_engine("auto", pytest.fail, gpu_engine="gsplat").name == "gsplat"
    monkeypatch.setenv(selfcheck.NO_TRITON_VARIABLE, "1")
    assert choose.choose_engine("auto", pytest.fail).name == "gsplat"


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (Ours, "adam", lambda *_: None, "Adam off by"),
        (Ours, "project", no_compiler, "Failed to find C compiler.\n"),
        (selfcheck, "has_triton", lambda: False, "pip install triton"),
    ],
)
def test_gsplat_takes_over_with_a_warning_unless_ours_was_asked_for(engines, monkeypatch, owner, name, value, cause):
    monkeypatch.setattr(owner, name, value)
    warnings = []
    assert choose.choose_engine("cuda", warnings.append).name == "gsplat"
    assert len(warnings) == 1 and cause in warnings[0]
    with pytest.raises(SplatError, match=f"(?s){cause}.*gpu_engine=gsplat"):
        choose.choose_engine("cuda", pytest.fail, gpu_engine="triton")


def test_a_gpu_that_does_not_work(engines, monkeypatch):
    monkeypatch.setattr(EXTENSION, "spherical_harmonics_fwd", lambda *_: failing_build())
    with pytest.raises(SplatError, match="does not run on this GPU"):
        choose.choose_engine("cuda", pytest.fail, gpu_engine="gsplat")
    monkeypatch.setattr(Ours, "project", no_compiler)
    monkeypatch.setattr(selfcheck, "_still_answers", lambda _: False)
    with pytest.raises(SplatError, match=r"(?s)crashed.*SPLATAPP_NO_TRITON=1"):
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
        start.ready_engine(tiny_config(device="auto"), 4, pytest.fail)


def test_past_gsplats_int32_limit(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(rasteriser, "GSPLAT_LIMIT", 100)
    with doubled_engine() as engine, pytest.raises(SplatError, match=r"pairs in one view.*--max-gaussians"):
        render_params(engine, random_params(rng, 20, 0, "opaque"), random_camera(rng, 100, 100))


def test_the_doubles_refuse_what_gsplat_would_misread():
    arguments = torch.zeros(1, 2, 2), torch.ones(1, 2, 2, dtype=torch.int64), torch.ones(1, 2), None, None
    with pytest.raises(AssertionError, match=r"radii is torch\.int64"):
        EXTENSION.intersect_tile(*arguments, 1, 16, 1, 1, True, False)
