"""Ray-traces the sample capture and writes it in COLMAP's layout."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from still_life.cameras import orbit
from still_life.colmap import write_model
from still_life.shading import photograph
from still_life.sparse import sparse_points

SEED = 0
JPEG_QUALITY = 81


def make_sample(out: Path) -> None:
    views = orbit()
    (out / "images").mkdir(parents=True, exist_ok=True)
    for number, view in enumerate(views, start=1):
        Image.fromarray(photograph(view)).save(out / "images" / view.name, quality=JPEG_QUALITY, optimize=True)
        print(f"traced {view.name} ({number}/{len(views)})", flush=True)
    points = sparse_points(views, np.random.default_rng(SEED))
    write_model(out / "sparse" / "0", views, points)
    print(f"wrote {len(views)} photos and {len(points)} points to {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / "sample"
    parser.add_argument("out", nargs="?", type=Path, default=default, help="default: sample/ beside this script")
    make_sample(parser.parse_args().out)
