"""Runs a test module's function on several real processes, and collects what each returns."""

import importlib
import sys
import tempfile
from pathlib import Path

import torch

from splatapp.parallel.environment import placement_from_environment
from splatapp.parallel.group import joined_group
from splatapp.parallel.launch import end_with_launcher, run_ranks
from splatapp.simd.threads import using_threads

ROOT = Path(__file__).parents[2]


def on_ranks(ranks, function, *arguments):
    module = ".".join(Path(function.__code__.co_filename).relative_to(ROOT).with_suffix("").parts)
    with tempfile.TemporaryDirectory() as folder:
        ending = run_ranks([sys.executable, __file__, folder, module, function.__name__, *arguments], ranks)
        assert ending.status == 0, ending.complaint
        return [torch.load(Path(folder, f"{rank}.pt"), map_location="cpu") for rank in range(ranks)]


if __name__ == "__main__":
    end_with_launcher()
    sys.path.insert(0, str(ROOT))
    folder, module, name, *arguments = sys.argv[1:]
    with joined_group(placement_from_environment(), 120) as group, using_threads(1):
        torch.save(getattr(importlib.import_module(module), name)(group, *arguments), Path(folder, f"{group.rank}.pt"))
