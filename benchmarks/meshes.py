"""Meshes a run, and reports time and memory. Unknown flags go to `splat mesh`."""

import argparse
import sys
from pathlib import Path

import numpy as np
from plyfile import PlyData

from benchmarks.process import run_timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path, help="a .ply")
    parser.add_argument("--sample", action="store_true", help="it is a run of the sample: measure the mesh's error")
    options, flags = parser.parse_known_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    log = options.out.with_suffix(".log")
    cost = run_timed([sys.executable, "-m", "splatapp", "mesh", options.run, options.out, *flags], log)
    print(*(line for line in log.read_text().splitlines() if line.startswith("Wrote")))
    print(f"{cost.seconds:.0f} s, peak {cost.peak_memory_bytes / 1e9:.2f} GB")
    if options.sample:
        from data.still_life.scene import SCENE_SIZE, surface_distance

        vertices = PlyData.read(options.out, known_list_len={"face": {"vertex_indices": 3}})["vertex"]
        shares = surface_distance(np.column_stack([vertices[name] for name in "xyz"])) / SCENE_SIZE
        median, most = np.quantile(shares, [0.5, 0.9])
        print(f"distance to the true surface: median {median:.3%}, 90th percentile {most:.3%} of the scene's size")


if __name__ == "__main__":
    main()
