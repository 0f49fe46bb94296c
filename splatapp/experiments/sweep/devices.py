"""Assigns this machine's GPUs, or else its CPU, to the runs of a sweep."""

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
    """The GPUs as CUDA_VISIBLE_DEVICES names them, so that a child process stays on those a scheduler allotted."""
    count = torch.cuda.device_count()
    named = [name.strip() for name in os.environ.get(VISIBLE_GPUS, "").split(",") if name.strip()]
    return named[:count] if named else [str(number) for number in range(count)]


def usable_gpus(configs: Sequence[Config], warn: Warn) -> list[str]:
    """The GPUs that these runs can train on. The kernels are built here, so that the runs do not race to do it."""
    devices, gpus = {config.device for config in configs}, visible_gpus()
    if devices <= {"cpu"} or not (gpus or "cuda" in devices):
        return []
    engines = {config.gpu_engine for config in configs if config.device != "cpu"}
    neediest = next(name for name in ("gsplat", "auto", "triton") if name in engines)
    return gpus if build_for_ranks("cuda" if "cuda" in devices else "auto", 1, warn, neediest) else []


@dataclass(frozen=True)
class Lease:
    """The hardware that one run has to itself until it ends."""

    gpus: tuple[str, ...]  # empty when it trains on the CPU
    threads: int | None  # per rank; None when no other run shares the cores


class Devices:
    """Gives each run a GPU for each of its ranks, or the whole CPU, so that the runs' times can be compared."""

    def __init__(self, gpus: Sequence[str], cells: int) -> None:
        """`cells` is the size of the whole sweep, so that a run gets the same threads however many are finished."""
        self._count, self._free, self._cpu_taken = len(gpus), list(gpus), False
        self._cells = cells

    def take(self, config: Config) -> Lease | None:
        """Reserves hardware for a run, or returns None if too little is free at present."""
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
