"""How true and how thin a run's surfaces are, in its held-out views. The capture needs a COLMAP model with tracks."""

import argparse
from pathlib import Path

import numpy as np
import pycolmap
import torch

from splatapp.capture.capture import open_capture
from splatapp.core.camera import locate
from splatapp.render.conventions import DEPTH, GREEN, RED
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.renderer import Renderer
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import open_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    renderer, config = Renderer(open_model(run, print), CpuEngine()), RunFolder(run).read_config()
    sparse = pycolmap.Reconstruction(open_capture(config.capture, config).poses)
    images, errors, spreads = {image.name: image for image in sparse.images.values()}, [], []
    for view in (view for view in renderer.model.views if view.held_out):
        tracked = [sparse.points3D[each.point3D_id].xyz for each in images[view.name].points2D if each.has_point3D()]
        pixels, depths, inside = locate(view.camera, np.reshape(tracked, (-1, 3)) - renderer.model.origin)
        across, down = pixels[inside].astype(int).T
        errors.append(np.abs(renderer.draw(view.camera, depth=True).depth.numpy()[down, across] / depths[inside] - 1))

        # The moments of log depth, blended as colours.
        splats2d, places = renderer.project(view.camera)
        logs = (splats2d[:, DEPTH] / splats2d[:, DEPTH].median()).log()
        splats2d[:, RED], splats2d[:, GREEN] = logs, logs.square()
        frame = renderer.engine.rasterise(splats2d, places, view.camera)[0]
        first, second, _ = (frame.color / frame.alpha)[:, frame.alpha > 0.5]
        spreads.append((second - first.square()).clamp(min=0).sqrt())
    print(f"mean depth is {np.median(np.concatenate(errors)):.2%} off the SfM points that the view tracks (median)")
    print(f"the standard deviation of log depth along a ray is {torch.cat(spreads).median():.3f} (median)")


if __name__ == "__main__":
    main()
