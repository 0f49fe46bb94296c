"""SPZ's versions, range, axes and extension records."""

import gzip
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch

from splatapp.core.errors import InputError
from splatapp.formats.splat_files import read_splat_file, splat_file_bytes, write_splat_file
from splatapp.formats.spz.writer import SPZ_VERSIONS
from tests.export.models import UTM, ignore, pictures, psnr, random_model, ring, round_trip


def test_the_default_is_plain_version_3_to_an_inflater():
    model = random_model(50, origin=UTM, up=(0.0, 0.0, 1.0))
    inflated = gzip.decompress(splat_file_bytes(model, ".spz", pytest.fail))
    assert struct.unpack_from("<4sIIBBBB", inflated) == (b"NGSP", 3, 50, 3, 12, 0, 0)
    assert len(inflated) == 16 + 50 * (20 + 45)


def test_both_versions_hold_the_same_values(tmp_path):
    for version, spz in SPZ_VERSIONS.items():
        write_splat_file(tmp_path / f"{version}.spz", random_model(), pytest.fail, spz)
    three, four = (read_splat_file(tmp_path / f"{version}.spz", pytest.fail) for version in (3, 4))
    torch.testing.assert_close(vars(three.gaussians), vars(four.gaussians), atol=0, rtol=0)
    assert psnr(pictures(three), pictures(random_model())) > 40


def with_trailing_records(path, model, records):
    """A gzip file as Niantic's library writes it, with records after the Gaussians and a flag that says so."""
    inflated = bytearray(gzip.decompress(splat_file_bytes(model, ".spz", pytest.fail)))
    inflated[14] |= 2
    zone = b"".join(struct.pack("<II", kind, len(payload)) + payload for kind, payload in records.items())
    path.write_bytes(gzip.compress(inflated + zone))
    return path


@pytest.mark.parametrize(("code", "signs"), [(6, (1, 1, 1)), (7, (-1, -1, 1))])
def test_records_after_the_data_of_a_gzip_file_are_read(tmp_path, code, signs):
    model, said = random_model(50), []
    records = {0xADBE0002: bytes(12), 0x12340001: b"?", 0xADBE0003: struct.pack("<I", code)}
    back = read_splat_file(with_trailing_records(tmp_path / "a.spz", model, records), said.append)
    torch.testing.assert_close(back.gaussians.means, model.gaussians.means * torch.tensor(signs), atol=2e-4, rtol=0)
    assert len(said) == 1 and "SPZ_ADOBE_safe_orbit_camera, extension 0x12340001" in said[0]


def test_a_record_cut_short_and_endless_records_are_refused(tmp_path):
    path = with_trailing_records(tmp_path / "a.spz", random_model(50), {0x12340001: bytes(20)})
    inflated = gzip.decompress(path.read_bytes())
    for content, cause in ((inflated[:-5], "ends early"), (inflated + bytes(5 << 20), "over 4 MB follow")):
        path.write_bytes(gzip.compress(content))
        with pytest.raises(InputError, match=cause):
            read_splat_file(path, ignore)


def test_an_absurd_count_allocates_nothing(tmp_path):
    three = gzip.decompress(splat_file_bytes(random_model(20), ".spz", ignore))
    four = b"".join(SPZ_VERSIONS[4].encode(random_model(20), ignore))
    for pack, content in ((gzip.compress, three), (bytes, four)):
        (tmp_path / "a.spz").write_bytes(pack(content[:8] + b"\xff" * 4 + content[12:]))
        with pytest.raises(InputError, match="ends early"):
            read_splat_file(tmp_path / "a.spz", ignore)


@pytest.mark.parametrize("size", [0.003, 1, 1000])
def test_spz_fits_its_positions_to_the_scene(tmp_path, size):
    model = random_model(size=size)
    back = round_trip(model, tmp_path / "a.spz")
    assert size < 1000 or model.gaussians.means.max() > 2048
    assert (back.gaussians.means - model.gaussians.means).abs().max() < 2e-3 * size


def test_spz_drops_far_outliers_aloud_and_never_wraps_them(tmp_path):
    model, said = random_model(), []
    model.gaussians.means[0, 0], model.gaussians.means[1, 1] = 3e7, -3000
    assert write_splat_file(tmp_path / "a.spz", model, said.append) == 599
    assert "1 Gaussians beyond SPZ's range" in said[0]
    back = read_splat_file(tmp_path / "a.spz", pytest.fail)
    assert (back.gaussians.means - model.gaussians.means[1:]).abs().max() < 2e-3


def test_spz_says_what_it_cannot_hold(tmp_path):
    model, said = random_model(), []
    model.gaussians.log_scales[0], model.gaussians.sh[:100, 1] = 8, 2
    write_splat_file(tmp_path / "a.spz", model, said.append)
    assert "1 Gaussians change size" in said[0] and "17% of the Gaussians have colours" in said[1]
    model.gaussians.means.add_(5e6)
    with pytest.raises(InputError, match="too far from zero"):
        write_splat_file(tmp_path / "b.spz", model, ignore)
    assert [path.name for path in tmp_path.iterdir()] == ["a.spz"]


@pytest.mark.parametrize(("code", "signs"), [(4, (1, -1, -1)), (7, (-1, -1, 1)), (8, (1, -1, 1)), (1, (-1, 1, -1))])
def test_spz_is_read_in_the_axes_that_it_names(tmp_path, code, signs):
    path, views = tmp_path / "a.spz", ring(3)
    write_splat_file(path, random_model(), pytest.fail, SPZ_VERSIONS[4])
    plain = read_splat_file(path, pytest.fail)
    content = path.read_bytes()
    path.write_bytes(content[:40] + struct.pack("<I", code) + content[44:])
    flips = np.diag([*signs, 1.0])
    mirror = np.diag([np.prod(signs), 1.0, 1, 1])  # keeps the cameras right-handed
    moved = [replace(x, camera=replace(x.camera, viewmat=mirror @ x.camera.viewmat @ flips)) for x in views]
    seen = pictures(read_splat_file(path, pytest.fail), moved)
    assert psnr(seen.flip(3) if np.prod(signs) < 0 else seen, pictures(plain, views)) > 60


def test_spz_version_2(tmp_path):
    body = bytes([0, 16, 0, 0, 224, 255, 0, 8, 0, 255, 128, 128, 128, 160, 144, 128, 255, 128, 128])
    (tmp_path / "a.spz").write_bytes(gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", 2, 1, 0, 12, 0, 0) + body))
    said = []
    g = read_splat_file(tmp_path / "a.spz", said.append).gaussians
    assert g.means.tolist() == [[1, 2, -0.5]] and g.log_scales.tolist() == [[0, -1, -2]]
    torch.testing.assert_close(g.quats, torch.tensor([[0.0, 1, 0, 0]]), atol=0.01, rtol=0)
    assert "does not name its axes" in said[0]
