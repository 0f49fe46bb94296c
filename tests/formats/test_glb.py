"""Gaussians in binary glTF."""

import json
import struct

import numpy as np
import pytest
import torch

from splatapp.core.errors import InputError
from splatapp.core.gaussians import SH_DC
from splatapp.formats.splat_files import read_splat_file, splat_file_bytes
from tests.export.models import UTM, random_model, round_trip

SPLATS = "KHR_gaussian_splatting"


def split(content):
    """A file's description and its buffer."""
    total, length = struct.unpack_from("<II", content, 8)
    assert total == len(content) and length % 4 == 0
    return json.loads(content[20 : 20 + length]), content[28 + length :]


def primitive(document):
    return document["meshes"][0]["primitives"][0]


def edited(folder, edit, more=b"", warn=pytest.fail):
    """Five Gaussians, as read after another tool has changed their description and added to their buffer."""
    document, buffer = split(splat_file_bytes(random_model(5, 1), ".glb", pytest.fail))
    document["asset"] = {"version": "2.0"}
    document["bufferViews"].append({"buffer": 0, "byteOffset": len(buffer), "byteLength": len(more)})
    edit(document)
    text, buffer = json.dumps(document).encode(), buffer + more
    start = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(buffer), len(text), b"JSON")
    (folder / "a.glb").write_bytes(start + text + struct.pack("<I4s", len(buffer), b"BIN") + buffer)
    return read_splat_file(folder / "a.glb", warn)


@pytest.mark.parametrize("degree", range(4))
def test_our_own_file_gives_back_every_value(tmp_path, degree):
    model = random_model(50, degree)
    model.gaussians.quats[:] = torch.nn.functional.normalize(model.gaussians.quats)
    back = round_trip(model, tmp_path / "a.glb")
    torch.testing.assert_close(vars(back.gaussians), vars(model.gaussians), atol=1e-4, rtol=0)


def test_it_records_its_origin_and_has_linear_fallback_colours():
    model, said = random_model(5, 0, origin=UTM, antialiased=True), []
    model.gaussians.sh[:] = (torch.tensor([0.5, 1.0, 0.0]) - 0.5) / SH_DC
    document, buffer = split(splat_file_bytes(model, ".glb", said.append))
    extras = document["asset"]["extras"]
    assert extras["origin"] == [-UTM[0], -UTM[1], UTM[2]] and extras["antialiased"] and "antialiased" in said[0]
    view = document["bufferViews"][primitive(document)["attributes"]["COLOR_0"]]
    np.testing.assert_allclose(np.frombuffer(buffer, "<u2", 3, view["byteOffset"]) / 65535, [0.214, 1, 0], atol=1e-3)


def test_normalised_bytes_with_a_stride_are_read_and_unknown_attributes_named(tmp_path):
    def edit(document):
        attributes, said_of_bytes = primitive(document)["attributes"], {"componentType": 5121, "normalized": True}
        document["bufferViews"][-1]["byteStride"] = 4
        document["accessors"][attributes[f"{SPLATS}:OPACITY"]] |= said_of_bytes
        document["accessors"][attributes[f"{SPLATS}:OPACITY"]]["bufferView"] = len(document["bufferViews"]) - 1
        attributes["_LABEL"] = 0

    said = []
    back = edited(tmp_path, edit, np.array([51, 102, 153, 204, 51], "<u4").tobytes(), said.append)
    torch.testing.assert_close(back.gaussians.logit_opacities.sigmoid(), torch.tensor([0.2, 0.4, 0.6, 0.8, 0.2]))
    assert len(said) == 1 and "_LABEL" in said[0]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda document: primitive(document).pop("extensions"), "a mesh or points"),
        (lambda document: primitive(document)["attributes"].pop(f"{SPLATS}:SCALE"), "lacks KHR_gaussian_splatting:SC"),
        (lambda document: document["nodes"][0].update(translation=[1, 0, 0]), "moved nodes"),
        (lambda document: document["meshes"].append(document["meshes"][0]), "several sets"),
        (lambda document: document.update(extensionsRequired=["EXT_meshopt_compression"]), "EXT_meshopt"),
        (lambda document: document["buffers"][0].update(uri="other.bin"), "in another file"),
        (lambda document: document["accessors"][0].update(count=10**12), "does not fit its data"),
        (lambda document: document["accessors"][0].update(count=4), "differ in length"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, edit, cause):
    with pytest.raises(InputError, match=cause):
        edited(tmp_path, edit)
