"""Stand-ins for a GPU's step without the host: a quick engine with capacities, and a strict CUDA graph."""

from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from splatapp.core.camera import Camera
from splatapp.core.tensors.jagged import Jagged, Offsets
from splatapp.render.bounded import BoundedEngine, Recorder
from splatapp.render.conventions import PLANAR_WIDTH, RADII, RADIUS_X, SPLAT2D_WIDTH
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.engine import Projection
from splatapp.render.scatter import RowIndex


class CallAgain(Recorder):
    def capture(self, work):
        return work

    def is_memory_short(self):
        return False


class BoundedCpuEngine(CpuEngine, BoundedEngine):
    """The CPU's results, bit for bit, behind the padding, the limits and the late results of a GPU."""

    asynchronous = True

    def __init__(self, recorder=CallAgain):
        self._recorder, self._cameras = recorder, []

    def recorder(self):
        return self._recorder()

    def pack_cameras(self, cameras, antialiased):
        self._cameras += cameras
        return np.array([[len(self._cameras) - len(cameras) + item, antialiased] for item in range(len(cameras))])

    def project_within(self, params, cameras, sh_degree, capacity):
        unpacked = [self._cameras[int(number)] for number in cameras[:, 0]]
        exact = self.project(params, unpacked, sh_degree, antialiased=bool(cameras[0, 1]))
        counts, visible = torch.tensor(exact.splats2d.offsets.counts), torch.zeros(len(cameras), len(params)).bool()
        views = torch.arange(len(cameras)).repeat_interleave(counts)
        visible[views, exact.index.ids] = True
        ids = (~visible).byte().argsort(stable=True)[:, :capacity].flatten().int()
        ranks = torch.cat([torch.arange(count) for count in counts])
        fits, places = ranks < capacity, (views * capacity + ranks)[ranks < capacity]
        splats2d = torch.zeros(len(ids), SPLAT2D_WIDTH).index_copy_(0, places, exact.splats2d.values[fits])
        jagged = Jagged(splats2d, Offsets.evenly_spaced(capacity, len(cameras), self.device))
        return Projection(jagged, RowIndex.of_padded(visible, ids, counts), (exact, fits, places), counts)

    def with_planes(self, projection):
        if projection.counts is None:
            return super().with_planes(projection)
        (exact, fits, places), padded = projection.saved, projection.splats2d
        exact = super().with_planes(exact)
        rows = torch.zeros(len(padded.values), PLANAR_WIDTH).index_copy_(0, places, exact.splats2d.values[fits])
        return replace(projection, splats2d=Jagged(rows, padded.offsets), saved=(exact, fits, places))

    def project_backward(self, projection, grad_splats2d, scale=1.0):
        if projection.counts is None:
            return super().project_backward(projection, grad_splats2d, scale)
        exact, fits, places = projection.saved
        unpadded = torch.zeros_like(exact.splats2d.values)
        unpadded[fits] = grad_splats2d[places]
        rows = super().project_backward(exact, unpadded, scale)
        return rows.new_zeros(len(grad_splats2d), rows.shape[1]).index_copy_(0, places, rows[fits])

    def rasterise_within(self, splats2d, ids, size, background, channels, capacity):
        ends = (splats2d[:, RADII].clamp(max=max(size)) / 4).ceil().prod(1).long().cumsum(0)
        drawn = (splats2d[:, RADIUS_X] > 0) & (ends <= capacity)
        camera = Camera(viewmat=np.eye(4), fx=1, fy=1, cx=0, cy=0, width=size[0], height=size[1])
        frame, saved = self.rasterise(splats2d[drawn], ids[drawn], camera, background.tolist(), channels=channels)
        return frame, [saved, drawn], ends[-1]

    def rasterise_backward(self, saved, grad_frame, *economy):
        if not isinstance(saved, list):
            return super().rasterise_backward(saved, grad_frame, *economy)
        drawn = super().rasterise_backward(saved[0], grad_frame, *economy)
        rows = torch.zeros(len(saved[1]), drawn.shape[1])
        rows[saved[1]] = drawn
        return rows

    def adam(self, params, moments, index, gradients, step):
        used, paces = slice(step.count), step.paces
        unpadded = replace(step, count=None, paces=None if paces is None else paces[used])
        super().adam(params, moments, index[used], gradients[used], unpadded)

    def descend(self, projection, grad_splats2d, moments, step):
        exact = projection if projection.counts is None else projection.saved[0]
        gradients = self.project_backward(projection, grad_splats2d)
        self.adam(torch.from_numpy(exact.saved.params), moments, projection.index.distinct, gradients, step)

    def accumulate_stats(self, stats, index, grad_splats2d, step):
        super().accumulate_stats(stats, index[: step.count], grad_splats2d[: step.count], step)


class Tape(TorchDispatchMode, Recorder):
    """Like a CUDA graph, it repeats torch's operations and Triton's launches on the same memory, and no Python."""

    def capture(self, work):
        from triton import JITFunction

        run, calls, before = JITFunction.run, [], {}
        self._calls, self._before = calls, before

        def launch(*arguments, **keywords):
            with _disable_current_modes():
                self.__torch_dispatch__(run, (), arguments, keywords)

        with mock.patch.object(JITFunction, "run", launch), self:
            result = work()
        for storage, contents in before.values():
            storage.copy_(contents)

        def replay():
            for function, arguments, keywords, outputs in calls:
                for recorded, fresh in zip(outputs, _tensors(function(*arguments, **keywords)), strict=True):
                    if recorded.data_ptr() != fresh.data_ptr():
                        recorded.copy_(fresh)
            return result

        return replay

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        for tensor in _tensors((arguments, keywords)):
            if (storage := tensor.untyped_storage()).data_ptr() not in self._before:
                self._before[storage.data_ptr()] = storage, storage.clone()
        result = function(*arguments, **keywords or {})
        self._calls.append((function, arguments, keywords or {}, _tensors(result)))
        return result

    def is_memory_short(self):
        return False


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
