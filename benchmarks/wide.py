"""Ray-traces the sample's scene through a 360, a fisheye and an ordinary lens, with as many pixels each, and trains.

The first two train from their photos alone, and the third has its true poses. All are scored on the same flat views.
"""

import argparse
import json
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

import splatapp
from benchmarks.process import run_splat
from data.still_life.cameras import orbit
from data.still_life.shading import hit_points, pixel_colours
from splatapp.core.faces import looks_ahead, photo_name
from splatapp.export.aligning.similarity import fitted

_LEVEL = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])  # a camera that looks along x, with z up
_FISHEYE_ANGLE, _FOCAL, _SCORED = np.radians(190), 204.0, (236, 176)


def sphere_rays(x: np.ndarray, y: np.ndarray) -> np.ndarray:  # [N] each, in pixels from the middle -> [N, 3]
    east, south = x * np.pi / 640, y * np.pi / 640
    return np.column_stack([np.cos(south) * np.sin(east), np.sin(south), np.cos(south) * np.cos(east)])


def fisheye_rays(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Equisolid, as most real ones are, and not the equidistant one that its lens model starts from."""
    radius = np.hypot(x, y)
    angle = 2 * np.arcsin((radius / 320 * np.sin(_FISHEYE_ANGLE / 4)).clip(max=1))
    return np.column_stack([np.sin(angle) * x / radius, np.sin(angle) * y / radius, np.cos(angle)])


def flat_rays(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    rays = np.column_stack([x, y, np.full_like(x, _FOCAL)])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


@dataclass(frozen=True)
class Shot:
    lens: Callable[[np.ndarray, np.ndarray], np.ndarray]
    size: tuple[int, int]
    rotation: np.ndarray  # [3, 3] world to camera
    eye: np.ndarray  # [3]

    def rays(self, pixels: np.ndarray) -> np.ndarray:  # [N, 2] -> [N, 3]
        return self.lens(*(pixels - np.divide(self.size, 2)).T) @ self.rotation

    def trace(self, path: Path) -> None:
        centres = np.indices(self.size[::-1])[::-1].reshape(2, -1).T + 0.5
        pixels = np.concatenate([pixel_colours(self, part) for part in np.array_split(centres, len(centres) // 6000)])
        if self.lens is fisheye_rays:
            pixels[np.linalg.norm(centres - 320, axis=1) > 320] = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.reshape(*self.size[::-1], 3)).save(path, quality=95)


def shots(lens: Callable[..., np.ndarray], size: tuple[int, int], count: int, tilt: float, start: float) -> list[Shot]:
    """Along the sample's orbit. They turn by the golden angle, and their pitches cover `tilt` of the sphere evenly."""
    eyes, steps = np.array([view.eye for view in orbit()]), np.arange(count) + start
    places = np.column_stack(
        [np.interp(steps * len(eyes) / count, range(len(eyes)), x, period=len(eyes)) for x in eyes.T]
    )
    angles = np.column_stack([2.39996 * steps, np.arcsin(tilt * (2 * (steps * 0.754878 % 1) - 1))])
    turns = Rotation.from_euler("ZY", angles).as_matrix()
    return [Shot(lens, size, _LEVEL @ turn.T, eye) for turn, eye in zip(turns, places, strict=True)]


def write_poses(folder: Path, taken: list[Shot]) -> None:
    """With exact points, about as many as SfM finds."""
    generator, frames, points = np.random.default_rng(0), [], []
    for number, shot in enumerate(taken):
        matrix = np.column_stack([shot.rotation.T * [1, -1, -1], shot.eye])
        frames.append({"file_path": f"{number:03}.jpg", "transform_matrix": matrix.tolist()})
        pixels = generator.random((100, 2)) * shot.size
        points.append(np.column_stack([hit_points(shot, shot.rays(pixels))[0], pixel_colours(shot, pixels)]))
    names = [f"property float {x}" for x in "xyz"] + [f"property uchar {x}" for x in ("red", "green", "blue")]
    header = "\n".join(["ply", "format ascii 1.0", f"element vertex {100 * len(taken)}", *names, "end_header"])
    np.savetxt(folder / "points.ply", np.concatenate(points), "%f %f %f %d %d %d", header=header, comments="")
    (folder / "transforms.json").write_text(
        json.dumps({"fl_x": _FOCAL, "ply_file_path": "points.ply", "frames": frames})
    )


def score(run: Path, taken: list[Shot], scored: list[Shot], truth: Path) -> str:
    model = splatapp.load_model(run)
    views = [view for view in model.views if looks_ahead(view.name)]
    true = [taken[int(Path(photo_name(view.name)).stem)] for view in views]
    eyes, found = np.array([shot.eye for shot in true]), np.array([view.camera.position for view in views])
    to_run = fitted(eyes, found)
    miss = np.linalg.norm(to_run(eyes) - found, axis=1).max() / to_run.scale / np.linalg.norm(eyes.std(0))
    turns = [view.camera.viewmat[:3, :3] @ to_run.rotation @ x.rotation.T for view, x in zip(views, true, strict=True)]
    psnrs = []
    for number, shot in enumerate(scored):
        rotation = shot.rotation @ to_run.rotation.T
        k = {"fx": _FOCAL, "fy": _FOCAL, "cx": _SCORED[0] / 2, "cy": _SCORED[1] / 2}
        viewmat = np.column_stack([rotation, -rotation @ to_run(shot.eye)])
        camera = splatapp.Camera(viewmat=viewmat, width=_SCORED[0], height=_SCORED[1], **k)
        color = splatapp.render_view(model.gaussians, camera, antialiased=model.antialiased).color.clamp(0, 1).numpy()
        Image.fromarray(np.rint(255 * color).astype(np.uint8)).save(run / f"scored-{number:03}.png")
        psnrs.append(-10 * np.log10(np.square(color - np.asarray(Image.open(truth / f"{number:03}.png")) / 255).mean()))
    turn = np.degrees(Rotation.from_matrix(turns).magnitude().max())
    return f"{len(views)} of {len(taken)} | {miss:.3%} | {turn:.3f} | {np.mean(psnrs):.2f} | {min(psnrs):.2f}"


def main() -> None:
    captures = {
        "360": shots(sphere_rays, (1280, 640), 16, 0.1, 0),
        "fisheye": shots(fisheye_rays, (640, 640), 32, 0.8, 0),
        "pinhole": shots(flat_rays, (448, 336), 87, 1, 0),
    }
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("work", type=Path, help="a folder for the photos, which are kept, and the runs")
    parser.add_argument("--only", choices=captures, nargs="+", default=list(captures))
    options, flags = parser.parse_known_args()
    work, scored = options.work, shots(flat_rays, _SCORED, 40, 1, 0.37)
    files = {work / name / f"{n:03}.jpg": shot for name in options.only for n, shot in enumerate(captures[name])}
    files |= {work / "truth" / f"{number:03}.png": shot for number, shot in enumerate(scored)}
    files = {path: shot for path, shot in files.items() if not path.is_file()}
    with ProcessPoolExecutor() as pool:
        list(pool.map(Shot.trace, files.values(), files))
    print("| Lens | Posed | Worst place | Worst turn, degrees | PSNR | Worst view | Seconds |\n|---|" + "--:|" * 6)
    for name in options.only:
        if name == "pinhole":
            write_poses(work / name, captures[name])
        seconds = run_splat(work / name, run := work / f"run-{name}", "--holdout", 0, *flags).seconds
        print(f"| {name} | {score(run, captures[name], scored, work / 'truth')} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
