"""The sample as a place on Earth: ten metres a unit, and turned from north."""

import shutil
from dataclasses import replace

import numpy as np
from PIL import ExifTags, Image
from pyproj import Transformer
from scipy.spatial.transform import Rotation

from data.still_life.cameras import HEIGHT, WIDTH, orbit
from data.still_life.shading import hit_points
from tests.support import SAMPLE

SCALE, TURN = 10.0, Rotation.from_euler("z", 35, degrees=True).as_matrix()
LONGITUDE, LATITUDE, ALTITUDE, UTM = -70.6, -33.4, 520.0, "EPSG:32719"
VIEWS = orbit()
_FROM_LOCAL = Transformer.from_pipeline(
    f"+proj=pipeline +step +inv +proj=topocentric +ellps=WGS84 +lon_0={LONGITUDE} +lat_0={LATITUDE} +h_0={ALTITUDE} "
    "+step +inv +proj=cart +ellps=WGS84 +step +proj=unitconvert +xy_in=rad +xy_out=deg"
)


def geodetic(points, errors=0.0):
    """Longitude, latitude and height. `errors` are in metres east, north and up."""
    return np.column_stack(_FROM_LOCAL.transform(*(SCALE * np.array(points) @ TURN.T + errors).T))


def projected(points, crs=UTM):
    return np.column_stack(Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(*geodetic(points).T))


def noisy_gps(seed=0, noise=0.5):
    """Heights are twice as noisy, and a tenth of the fixes are tens of metres off."""
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(len(VIEWS), 3)) * (noise, noise, 2 * noise)
    errors[rng.choice(len(VIEWS), 5, replace=False)] += rng.normal(size=(5, 3)) * 40
    return dict(zip((view.name for view in VIEWS), geodetic([view.eye for view in VIEWS], errors), strict=True))


def sample_with_gps(folder, places):
    shutil.copytree(SAMPLE, folder)
    for name, (longitude, latitude, height) in places.items():
        exif, tag = Image.Exif(), ExifTags.GPS
        exif[ExifTags.IFD.GPSInfo] = {
            tag.GPSLongitudeRef: "EW"[int(longitude < 0)],
            tag.GPSLongitude: _sexagesimal(longitude),
            tag.GPSLatitudeRef: "NS"[int(latitude < 0)],
            tag.GPSLatitude: _sexagesimal(latitude),
            tag.GPSAltitude: float(height),
        }
        with Image.open(SAMPLE / "images" / name) as image:
            image.save(folder / "images" / name, exif=exif, quality="keep")
    return folder


def _sexagesimal(degrees):
    minutes, seconds = divmod(abs(float(degrees)) * 3600, 60)
    return *divmod(minutes, 60), seconds


def surface_at(view, pixel):
    return hit_points(view, view.rays(np.array([pixel], float)))[0][0]


def true_tops(places):
    """The points of the surface that lie under these, seen from below the ceiling."""
    down = np.array([(0.0, 0.0, -1.0)])
    return np.array([hit_points(replace(VIEWS[0], eye=np.append(x, 2)), down)[0][0] for x in places])


def marks_of(point, most=4):
    """The names and pixels of photos from several sides that show a point of the surface."""
    found = []
    for view in VIEWS[::5]:
        (pixel,) = view.project(np.array([point]))
        if ((pixel > 0) & (pixel < (WIDTH, HEIGHT))).all() and np.linalg.norm(surface_at(view, pixel) - point) < 5e-3:
            found.append((view.name, pixel))
    return found[:most]


ON_THE_TABLE = np.array(
    [(1.05, 0, 0), (0, -1.05, 0), (-1.05, 0.2, 0), (-0.2, 1.05, 0), (0.75, -0.7, 0), (0.8, 0.65, 0)]
)


def control_rows(points=ON_THE_TABLE, crs=UTM, most=4, noise=0.5):
    rng = np.random.default_rng(0)
    return [
        [*place, *(pixel + rng.normal(size=2) * noise), name, f"p{number}"]
        for number, (point, place) in enumerate(zip(points, projected(points, crs).tolist(), strict=True))
        for name, pixel in marks_of(point, most)
    ]


def write_rows(path, header, rows, delimiter=" "):
    path.write_text("\n".join([header, *(delimiter.join(map(str, row)) for row in rows)]) + "\n")
    return path
