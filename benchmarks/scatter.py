"""Times the duplicate-safe scatter, grouping included, beside the backward of `x[index]` and `index_add_`."""

import argparse
from pathlib import Path

import torch

from benchmarks.profile import best_seconds, reopened
from splatapp.parallel.group import Group
from splatapp.render.scatter import RowIndex


def compare(name: str, ids: torch.Tensor, size: int, columns: int) -> None:
    rows, wide_ids = torch.randn(len(ids), columns), ids.long()
    params = torch.zeros(size, columns, requires_grad=True)
    gathered = params[wide_ids]
    ways = (
        lambda: RowIndex.of(ids, size).scatter(rows),
        lambda: torch.autograd.grad(gathered, params, rows, retain_graph=True),
        lambda: torch.zeros(size, columns).index_add_(0, wide_ids, rows),
    )
    print(f"| {name} | " + " | ".join(f"{1e3 * best_seconds(way, 15):.1f}" for way in ways) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run, for the ids of a real step of four views")
    trainer = reopened(parser.parse_args().run, Group(), batch_size=4)
    params = trainer.state.shard.params
    cameras = [trainer.scene.cameras[visit.view] for visit in trainer.sampler.visits(0)]
    ids = trainer.runtime.engine.project(params, cameras, 0).index.ids
    print(f"{len(ids):,} rows of {params.shape[1]} floats; {len(params):,} Gaussians")
    print("| Ids | Ours, ms | Backward of `x[index]` | `index_add_` |\n|---|--:|--:|--:|")
    compare("A real batch of 4", ids, *params.shape)
    compare("All distinct", torch.randperm(len(ids), dtype=torch.int32), len(ids), params.shape[1])
    compare("All equal", torch.zeros_like(ids), len(ids), params.shape[1])


if __name__ == "__main__":
    main()
