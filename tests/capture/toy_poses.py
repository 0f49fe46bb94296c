"""A toy pose format: poses.toy has a line of `NAME X Y Z` for each photo, and every camera looks along +z."""

import numpy as np

from splatapp.capture.images.listing import images_folder
from splatapp.capture.pose_formats import PoseFormat
from splatapp.capture.posed import with_photos
from splatapp.capture.reconstruction import Reconstruction, find_lens_model, image_from_camera_to_world, make_lens


def find(folder):
    return folder / "poses.toy" if (folder / "poses.toy").is_file() else None


def read(root, file, config):
    lens = make_lens(str(file), find_lens_model(str(file), "PINHOLE"), 48, 32, [50, 50, 24, 16])
    images = []
    for name, *fields in map(str.split, file.read_text().splitlines()):
        position = [float(field) for field in fields]
        images.append(image_from_camera_to_world(name, lens, np.eye(3), np.array(position), as_read=position))
    return with_photos(Reconstruction(file, tuple(images)), images_folder(root, config.images) or root, config)


TOY = PoseFormat(name="toy", title="toy poses", find=find, read=read, accepts_file=lambda file: file.suffix == ".toy")
