"""A lone rank's step on our kernels never waits for the device. On gsplat's, it waits for each count."""

import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from benchmarks.pinhole_copy import write_pinhole_copy
from splatapp.capture.capture import open_capture
from splatapp.core.photo import Photo
from splatapp.train.benchmark.timing import take_step
from splatapp.train.images.cache import ImageCache
from tests.render.gsplat_doubles import EXTENSION, doubled_engine
from tests.support import named_engine, population_of, tiny_trainer

# Their result, or its shape, depends on values.
READS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "unique_consecutive", "_unique2"}
INDEXING = {"index", "index_put", "index_put_"}
EXTRAS = {"batch_size": 2, "exposure": True, "refine_poses": True, "strategy": "mcmc", "sparse_adam": False}
EXTRAS |= {"vignetting": True, "bilateral_grid": True, "mask_transients": True, "remove_floaters": True}
EXTRAS |= {"surfaces": True, "depth_from": "points"}


class Watch(TorchDispatchMode):
    """Takes all that derives from some tensors to be on a GPU, and lists what would wait for it."""

    def __init__(self, tensors):
        super().__init__()
        self.waits, self._storages = [], {}
        self.mark(tensors)

    def mark(self, values):
        for tensor in tree_leaves(values):
            if isinstance(tensor, torch.Tensor):
                self._storages[tensor.untyped_storage()._cdata] = tensor  # held, so that no other takes its address

    def on_device(self, values):
        tensors = (x for x in tree_leaves(values) if isinstance(x, torch.Tensor))
        return any(x.untyped_storage()._cdata in self._storages for x in tensors)

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result, name = function(*arguments, **keywords or {}), function.overloadpacket.__name__
        if self.on_device((arguments, keywords)):
            by_mask = name in INDEXING and any(x is not None and x.dtype == torch.bool for x in arguments[1])
            if name in READS or by_mask or (name == "repeat_interleave" and "output_size" not in keywords):
                self.waits.append(name)
            self.mark(result)
        return result


class Copies(TorchFunctionMode):
    """Copies between host and device, which never reach the dispatcher when both are the CPU."""

    def __init__(self, watch):
        super().__init__()
        self.watch = watch

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords, on_device = function.__name__, keywords or {}, self.watch.on_device
        if name == "to" and keywords.get("non_blocking") and arguments[1] == "cpu":
            with _disable_current_modes():
                return arguments[0].clone()
        reads = name in ("tolist", "numpy", "cpu", "new_tensor") and on_device(arguments[0])
        if reads or (name == "to" and on_device(arguments[1:]) and not on_device(arguments[0])):
            self.watch.waits.append(name)
        return function(*arguments, **keywords)


@contextmanager
def waits_of(tensors, launcher=None):
    watch = Watch(tensors)

    def unwatched(name, kernel):
        def run(*arguments, **keywords):
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                result = kernel(*arguments, **keywords)
            watch.mark(result)
            watch.waits += ["isect_tiles"] * (name == "intersect_tile")
            return result

        return run

    with ExitStack() as stack:
        kernels = [(EXTENSION, name) for name, value in vars(EXTENSION).items() if callable(value)]
        for owner, name in kernels + [(launcher, "run")] * bool(launcher):
            stack.enter_context(mock.patch.object(owner, name, unwatched(name, getattr(owner, name))))
        with watch, Copies(watch):
            yield watch.waits


def stepper(trainer):
    strategy = trainer.strategy

    def step():
        trainer.state.counters.progress = 0.5 if trainer.plan.config.surfaces else 0.0
        take_step(trainer)
        strategy.after_step(population_of(trainer))

    return step


@pytest.fixture(scope="module")
def small(sample, tmp_path_factory):
    capture, folder = open_capture(sample), tmp_path_factory.mktemp("small")
    write_pinhole_copy(replace(capture, points=capture.points[::99], colors=capture.colors[::99]), range(3), 12, folder)
    return {"capture": folder, "downscale": 1, "max_gaussians": 12, "stereo_seeds": 0}


@pytest.fixture(params=["plain", "extras, alpha and masks"])
def options(request, monkeypatch):
    if request.param == "plain":
        return {}
    opaque = ImageCache.on_host

    def photo(*arguments):
        color = opaque(*arguments).color
        return Photo(color, color.amax(0), color[0])

    monkeypatch.setattr(ImageCache, "on_host", photo)
    return EXTRAS


def test_the_watch_sees_each_kind_of_wait():
    values = torch.ones(3)
    with waits_of([values]) as waits:
        torch.ones(2).tolist(), float((values * 2).sum()), values[values > 0], values.new_tensor([1]), values.tolist()
    assert waits == ["_local_scalar_dense", "index", "new_tensor", "tolist"]


def test_steps_on_gsplat(small, options):
    with doubled_engine() as engine:
        trainer = tiny_trainer(engine, **small, **options)
        step = stepper(trainer)
        with waits_of(trainer.state.shard.columns) as waits:
            step(), step()
    assert waits == 2 * ["tolist", *["isect_tiles"] * trainer.plan.batch_size]


def test_steps_on_our_kernels(small, options):
    with named_engine("interpreted") as engine:
        from triton import JITFunction

        trainer = tiny_trainer(engine, **small, **options)
        with waits_of(trainer.state.shard.columns, JITFunction) as waits:
            stepper(trainer)()
    assert waits == [] and trainer.state.shard.moments.any()


@pytest.mark.cuda
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_steps_on_a_gpu(small, options, cuda_graph):
    with named_engine("cuda") as engine:
        step = stepper(tiny_trainer(engine, **small, **options, cuda_graph=cuda_graph))
    for _ in range(100):  # until the capacity has settled, and each kind of step is recorded
        step()
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            for _ in range(10):
                step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert [(x.filename, x.lineno) for x in heard if "called a synchronizing" in str(x.message)] == []
