"""How true each way of aligning is, on a run of the sample, whose scene is known. The run's edits are not touched."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import rasterio

from data.still_life.scene import SCENE_SIZE
from splatapp.core.progress import unreported
from splatapp.export.aligning.control_points import by_control_points
from splatapp.export.aligning.gps import by_gps
from splatapp.export.aligning.level import degrees_between
from splatapp.export.aligning.points import Marker
from splatapp.export.maps.build import write_map
from splatapp.export.maps.ground import Georeference
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.renderer import Renderer
from splatapp.runs.captures import capture_of
from splatapp.runs.load import open_model
from tests.metres import truth


def length_errors(marker: Marker, count: int) -> np.ndarray:  # [count, 2]
    """Found over true length, less 1, between random pixels of two photos: by `--distance`, and by the viewer."""
    rng, errors = np.random.default_rng(0), []
    while len(errors) < count:
        clicks = [(truth.VIEWS[rng.integers(48)], rng.uniform((20, 20), (428, 316))) for _ in range(2)]
        ends = np.array([truth.surface_at(*click) for click in clicks])
        if np.hypot(*ends.T[:2]).max() < 1.2 and (length := np.linalg.norm(ends[0] - ends[1])) > 0.8:
            marks = [marker.mark("", view.name, pixel) for view, pixel in clicks]
            found = np.array([[marker.found([mark]).point, marker.on_surface(mark)] for mark in marks])
            errors.append(np.linalg.norm(found[0] - found[1], axis=1) / length - 1)
    return np.array(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    model, engine = open_model(run, print), CpuEngine()
    fits = [by_gps(model, truth.noisy_gps(seed), "planted") for seed in range(20)]
    scales = [abs(fit.metres_per_unit / truth.SCALE - 1) for fit in fits]
    tilts = [degrees_between(np.array(fit.alignment.up), np.array([0.0, 0.0, 1.0])) for fit in fits]
    print(f"GPS, the worst of 20: scale {max(scales):.2%}, level {max(tilts):.2f} degrees")

    marker = Marker(capture_of(run, None)[0], Renderer(model, engine))
    known, measured = length_errors(marker, 120).T
    others = np.abs((1 + measured) / (1 + known[:, None]) - 1)[~np.eye(120, dtype=bool)]
    for name, part in (("its scale", np.abs(known)), ("others, as the viewer measures them", others)):
        print(f"One distance, {name}: median {np.median(part):.2%}, and {np.mean(part < 0.01):.0%} within 1%")

    with tempfile.TemporaryDirectory() as scratch:
        fit = by_control_points(model, marker, truth.write_rows(Path(scratch, "gcp"), truth.UTM, truth.control_rows()))
        reference = Georeference.of(model, fit.alignment, fit.metres_per_unit, fit.place, None)
        write_map(model, reference, Path(scratch), None, engine, unreported)
        places = np.random.default_rng(0).uniform(-3.2, 3.2, (4000, 2))
        with rasterio.open(Path(scratch, "dsm.tif")) as dsm:
            tops = truth.projected(truth.true_tops(places))
            heights = np.ma.concatenate(list(dsm.sample(tops[:, :2], masked=True)))
    misses = np.abs(heights - tops[:, 2]) / (truth.SCALE * SCENE_SIZE)
    for name, part in (("all of it", misses), ("the table", misses[np.hypot(*places.T) < 1.2])):
        usual, share = np.ma.median(part), part.count() / len(part)
        print(f"The height map, {name}: median {usual:.2%} of the scene's size, with data at {share:.0%}")


if __name__ == "__main__":
    main()
