"""The sample's first photos and their cameras, as other tools write them."""

import json
import shutil
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from splatapp.capture.capture import open_capture
from tests.capture.dialects import write_ply_cloud
from tests.support import SAMPLE

COUNT = 6


@cache
def sample():
    return open_capture(SAMPLE)


def shots():
    return [(view.name, view.camera, np.linalg.inv(view.camera.viewmat)) for view in sample().views[:COUNT]]


def copy_photos(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, _, _ in shots():
        shutil.copyfile(SAMPLE / "images" / name, folder / name)


def realityscan(root, terms=(0,) * 6):
    copy_photos(root)
    rows = ["#name,x,y,alt,heading,pitch,roll,f,px,py,k1,k2,k3,k4,t1,t2"]
    for name, k, pose in shots():
        r = pose[:3, :3] * [1, -1, -1]
        angles = np.degrees([np.arctan2(r[0, 1], r[1, 1]), np.arcsin(r[2, 1]), np.arctan2(-r[2, 0], r[2, 2])])
        lens = np.array([36 * k.fx, k.cx - k.width / 2, k.cy - k.height / 2]) / k.width
        rows.append(",".join([name, *(f"{x:.12g}" for x in (*pose[:3, 3], *angles, *lens, *terms))]))
    (root / "cameras.csv").write_text("\n".join(rows) + "\n")
    write_ply_cloud(root / "points.ply", sample().points, sample().colors)
    return root / "cameras.csv"


def metashape(root, terms="", kind="frame"):
    """The chunk has coordinates of its own."""
    copy_photos(root / "images")
    turn, shift, k = Rotation.from_rotvec([0.3, -1, 2]).as_matrix(), np.array([5.0, 6, 7]), shots()[0][1]
    cameras = ['<camera id="99" sensor_id="0" label="unaligned"/>']
    for number, (name, _, pose) in enumerate(shots()):
        pose[:3] = np.column_stack([turn.T @ pose[:3, :3], turn.T @ (pose[:3, 3] - shift) / 2.5])
        attributes = f'id="{number}" sensor_id="0" component_id="0" label="{name.removesuffix(".jpg")}"'
        cameras.append(f"<camera {attributes}><transform>{' '.join(map(str, pose.ravel()))}</transform></camera>")
    size = f'<resolution width="{k.width}" height="{k.height}"/>'
    (root / "cameras.xml").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
<document version="2.0.0"><chunk label="Chunk 1"><sensors><sensor id="0" type="{kind}">{size}
<calibration class="initial">{size}<f>100</f></calibration>
<calibration class="adjusted">{size}<f>{k.fx}</f><cx>{k.cx - k.width / 2}</cx><cy>{k.cy - k.height / 2}</cy>{terms}
</calibration></sensor></sensors>
<components><component id="0"><transform><rotation>{" ".join(map(str, turn.ravel()))}</rotation>
<translation>5 6 7</translation><scale>2.5</scale></transform></component></components>
<cameras>{"".join(cameras[:3])}<group label="Group 1">{"".join(cameras[3:])}</group></cameras></chunk></document>""")
    write_ply_cloud(root / "tie points.ply", sample().points, sample().colors)
    return root / "cameras.xml"


def polycam(root):
    for prefix, error in (("", 0.1), ("corrected_", 0)):
        copy_photos(root / "keyframes" / f"{prefix}images")
        (cameras := root / "keyframes" / f"{prefix}cameras").mkdir()
        for name, k, pose in shots():
            record = {key: getattr(k, key) for key in ("fx", "fy", "cx", "cy", "width", "height")}
            record |= {f"t_{i}{j}": x + error * (j == 3) for (i, j), x in np.ndenumerate(pose[:3] * [1, -1, -1, 1])}
            (cameras / name).with_suffix(".json").write_text(json.dumps(record))
    return cameras


def opensfm(root, folder=".", **terms):
    copy_photos(root / "images")
    k = shots()[0][1]
    lens = {"focal_x": k.fx, "focal_y": k.fy, "c_x": k.cx - k.width / 2, "c_y": k.cy - k.height / 2}
    camera = {"projection_type": "brown", "width": k.width, "height": k.height} | {x: lens[x] / k.width for x in lens}
    poses = {
        name: {"camera": "v2", "rotation": Rotation.from_matrix(k.viewmat[:3, :3]).as_rotvec().tolist()}
        | {"translation": k.viewmat[:3, 3].tolist()}
        for name, k, _ in shots()
    }
    rows = zip(sample().points.tolist(), sample().colors.tolist(), strict=True)
    points = {str(number): {"coordinates": x, "color": color} for number, (x, color) in enumerate(rows)}
    (file := root / folder / "reconstruction.json").parent.mkdir(exist_ok=True)
    file.write_text(json.dumps([{"cameras": {"v2": camera | terms}, "shots": poses, "points": points}]))
    return file


def opendronemap(root):
    file = opensfm(root, "opensfm")
    file.with_name("image_list.txt").write_text("/code/images/000.jpg\n")
    return file


def transforms(path=str, axes=(1, -1, -1, 1), world=(0, 1, 2, 3)):
    k = shots()[0][1]
    frames = [{"file_path": path(name), "transform_matrix": (x * axes)[list(world)].tolist()} for name, _, x in shots()]
    return {"fl_x": k.fx, "fl_y": k.fy, "cx": k.cx, "cy": k.cy, "w": k.width, "h": k.height, "frames": frames}


def scannetpp(root, world=(0, 1, 2, 3)):
    copy_photos(root / "dslr" / "resized_images")
    shutil.copytree(SAMPLE / "sparse" / "0", root / "dslr" / "colmap")
    document = transforms(world=world)
    document["test_frames"] = [document["frames"].pop(2)]
    (file := root / "dslr" / "nerfstudio" / "transforms.json").parent.mkdir()
    file.write_text(json.dumps(document))
    return file
