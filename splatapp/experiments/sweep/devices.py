"""Deals this machine's GPUs, or else its CPU, to the cells of a sweep."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from splatapp.config.options import Config
from splatapp.core.progress import Warn
from splatapp.render.choose import build_for_ranks
from splatapp.system.cores import available_cores

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """By the names that a child process can be given, which keeps to what a scheduler has allotted."""
    count = torch.cuda.device_count()
    named = [name.strip() for name in os.environ.get(VISIBLE_GPUS, "").split(",") if name.strip()]
    return named[:count] if named else [str(number) for number in range(count)]


def usable_gpus(configs: Sequence[Config], warn: Warn) -> list[str]:
    """Builds the GPU kernels now, or each cell would race to."""
    devices, gpus = {config.device for config in configs}, visible_gpus()
    if devices <= {"cpu"} or not (gpus or "cuda" in devices):
        return []
    return gpus if build_for_ranks("cuda" if "cuda" in devices else "auto", 1, warn) else []


@dataclass(frozen=True)
class Lease:
    gpus: tuple[str, ...]  # none for the CPU
    threads: int | None  # per rank, where the cores are shared with other cells


class Devices:
    """A cell has a GPU to itself for each rank, or the whole CPU, so that the cells' times can be compared."""

    def __init__(self, gpus: Sequence[str], cells: int) -> None:
        """`cells` counts the finished ones too, so that each gets the same threads whenever it starts."""
        self._count, self._free, self._cpu_taken = len(gpus), list(gpus), False
        self._cells = cells

    def take(self, config: Config) -> Lease | None:
        """None until more is free."""
        ranks = config.ranks or 1
        if self._cpu_taken:
            return None
        if config.device == "cpu" or not self._count:
            self._cpu_taken = len(self._free) == self._count
            return Lease((), None) if self._cpu_taken else None
        if len(self._free) < ranks:
            return None
        taken, self._free = self._free[:ranks], self._free[ranks:]
        at_once = min(self._count, self._cells * ranks)
        return Lease(tuple(taken), max(1, available_cores() // at_once) if at_once > ranks else None)

    def give_back(self, lease: Lease) -> None:
        self._free += lease.gpus
        self._cpu_taken = False
