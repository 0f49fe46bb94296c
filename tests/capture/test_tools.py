"""Other tools' poses, and zips."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from splatapp.capture import archives
from splatapp.capture.describe import open_as_it_is
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from tests.capture import tool_files as tools
from tests.capture.builders import random_images, write_model
from tests.capture.dialects import opened, photos_of, write_ply_cloud
from tests.support import SAMPLE

WRITERS = [tools.realityscan, tools.metashape, tools.polycam, tools.opensfm, tools.opendronemap, tools.scannetpp]


def assert_is_the_sample(capture):
    assert [view.name for view in capture.views] == [name for name, _, _ in tools.shots()]
    for view, (_, camera, _) in zip(capture.views, tools.shots(), strict=True):
        np.testing.assert_allclose(view.camera.viewmat, camera.viewmat, atol=1e-8)
        np.testing.assert_allclose(view.camera.intrinsics, camera.intrinsics, atol=1e-8)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("write", WRITERS)
def test_each_format_gives_the_samples_cameras_from_its_folder_its_file_and_a_zip(tmp_path, write):
    file = write(root := tmp_path / "my scan")
    archive = shutil.make_archive(tmp_path / "scan", "zip", tmp_path, "my scan")
    captures = [opened(path) for path in (root, file if file.is_file() else file.parent, tmp_path / archive)]
    for capture in captures:
        assert_is_the_sample(capture)
        assert not capture.warnings and not any("not be used" in note for note in capture.notes)
        np.testing.assert_allclose(capture.points, tools.sample().points[: 0 if write is tools.polycam else None])
    assert len({capture.fingerprint for capture in captures}) == 1


@pytest.mark.parametrize("write", WRITERS[:5])
def test_a_file_that_is_cut_short_or_has_no_number_is_named(tmp_path, write):
    file = write(tmp_path)
    file = file if file.is_file() else file / "005.json"
    whole = file.read_text()
    for text in (
        whole[:-20],
        *(whole.replace("485", x).replace("38.97", x).replace("1.0825", x) for x in ("x", "1e99")),
    ):
        file.write_text(text)
        with pytest.raises(InputError, match=file.name):
            opened(tmp_path)


@pytest.mark.parametrize(
    "save",
    [
        lambda x: "\ufeff" + x.replace("\n", "\r\n") + ",,,\r\n",
        lambda x: x.replace(",", ";").replace(".", ",").replace(",jpg", ".jpg"),
        lambda x: x.replace(",", "\t").replace("\n", "\r"),
        lambda x: "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in x.splitlines()),
        lambda x: "#cameras 6\n" + x.replace("heading", "yaw").replace("f,px,py", "f_35mm,px_norm,py_norm"),
        lambda x: "\n".join(",".join(line.split(",")[::-1]) for line in x.splitlines()),
        lambda x: x.replace("\n0", "\nD:\\scans\\0").replace(".jpg", ".DNG"),
    ],
)
def test_realityscans_table_is_read_however_it_was_saved(tmp_path, save):
    file = tools.realityscan(tmp_path)
    file.write_bytes(save(file.read_text()).encode())
    assert_is_the_sample(opened(tmp_path))


def test_distortion_follows_each_tools_own_formula(tmp_path):
    x, y = np.array([0.3]), np.array([-0.2])
    r2 = x * x + y * y
    gain = 1 + 0.1 * r2 - 0.02 * r2**2 + 0.03 * r2**3
    u, v = x * gain + 0.01 * (r2 + 2 * x * x) + 0.04 * x * y, y * gain + 0.02 * (r2 + 2 * y * y) + 0.02 * x * y
    terms = "<k1>0.1</k1><k2>-0.02</k2><k3>0.03</k3><p1>0.01</p1><p2>0.02</p2><b1>2</b1><b2>-3</b2>"
    files = {
        tools.metashape(tmp_path / "a", terms): 2 * u - 3 * v,
        tools.realityscan(tmp_path / "b", (0.1, -0.02, 0.03, 0, 0.01, 0.02)): 0,
        tools.opensfm(tmp_path / "c", k1=0.1, k2=-0.02, k3=0.03, p1=0.02, p2=0.01): 0,
    }
    for file, affinity in files.items():
        np.testing.assert_allclose(opened(file).views[0].project(x, y), [227.5 + 485 * u + affinity, 165.25 + 485 * v])


def test_metashapes_entities_components_and_sensors(tmp_path):
    assert len(opened(tools.metashape(tmp_path, kind="spherical")).views) == 6 * tools.COUNT
    with pytest.raises(InputError, match="camera type cylindrical is not supported"):
        opened(tools.metashape(tmp_path, kind="cylindrical"))
    edit(file := tools.metashape(tmp_path), 'component_id="0" label="005"', 'component_id="1" label="005"')
    assert len((capture := opened(file)).views) == 5 and "1 cameras are in other components" in capture.warnings[0]
    edit(file, "5 6 7", "4e6 3e6 4e6")
    capture = opened(file)
    assert capture.in_metres and not len(capture.points) and "no points near the cameras" in capture.warnings[0]
    edit(file, "<document", '<!DOCTYPE document [<!ENTITY a "Chunk">]><document')
    with pytest.raises(InputError, match="DOCTYPE"):
        opened(tmp_path)


def test_longitudes_and_photos_with_one_name_are_refused(tmp_path):
    file = tools.realityscan(tmp_path / "a")
    rows = (f"00{n}.jpg,{8 + n / 1e4},{47 + n % 2 / 1e4},{500 + n},0,0,0,30" for n in range(6))
    file.write_text("\n".join(["#name,x,y,alt,heading,pitch,roll,f", *rows]))
    with pytest.raises(InputError, match="longitude and latitude"):
        opened(file)
    file = tools.metashape(tmp_path / "b")
    (file.parent / "right").mkdir()
    for photo in (file.parent / "images").rename(file.parent / "left").iterdir():
        Image.open(photo).rotate(180).save(file.parent / "right" / photo.name)
    with pytest.raises(InputError, match=r"could be any of left/000\.jpg, right/000\.jpg"):
        opened(file)


def test_an_export_in_a_folder_of_its_own_is_pointed_out_and_finds_its_photos(tmp_path):
    (tmp_path / "export").mkdir()
    file = tools.metashape(tmp_path).rename(tmp_path / "export" / "cameras.xml")
    assert "poses that will not be used (export/cameras.xml)" in " ".join(open_as_it_is(tmp_path, Config()).warnings)
    assert_is_the_sample(opened(file))


def test_an_export_of_other_photos_gives_way_to_sfm_with_a_warning(tmp_path):
    edit(tools.realityscan(tmp_path), "\n0", "\nother")
    capture = open_as_it_is(tmp_path, Config())
    assert capture.kind == "photos" and "cameras.csv is not used, since" in capture.warnings[0]


def test_poses_that_cannot_be_used_do_not_stop_a_folder_of_photos(tmp_path):
    shutil.copyfile(file := tools.realityscan(tmp_path / "a"), file.with_name("old.csv"))
    tools.metashape(tmp_path / "b", kind="cylindrical")
    for name, cause in (("a", "(cameras.csv, old.csv)"), ("b", "cylindrical is not supported")):
        capture = open_as_it_is(tmp_path / name, Config())
        assert capture.kind == "photos" and cause in capture.warnings[0]


def test_an_export_has_the_maps_beside_its_photos_folder_and_outlives_a_bad_cloud(tmp_path):
    tools.metashape(tmp_path)
    (tmp_path / "images").rename(tmp_path / "DCIM")
    for folder in ("masks", "depth", "DCIM"):
        (tmp_path / folder).mkdir(exist_ok=True)
        Image.new("I;16", (448, 336), 999).save(tmp_path / folder / "001.png")
    next(tmp_path.glob("*.ply")).write_bytes(b"ply")
    view, (warning,) = (capture := opened(tmp_path)).views[1], capture.warnings
    assert view.name == "DCIM/001.jpg" and view.mask and view.depth and "Its points are not used" in warning


def test_renumbered_photos_do_not_get_their_neighbours_poses(tmp_path):
    """nerfstudio counts from 1, so all but one of the old model's names still fit."""
    write_model(tmp_path / "colmap" / "sparse", images=random_images([f"00{number}.jpg" for number in range(6)]))
    tools.copy_photos(tmp_path / "images")
    for number in reversed(range(6)):
        (tmp_path / "images" / f"00{number}.jpg").rename(tmp_path / "images" / f"00{number + 1}.jpg")
    (tmp_path / "transforms.json").write_text(json.dumps(tools.transforms(lambda x: f"images/00{int(x[:3]) + 1}.jpg")))
    assert (opened(tmp_path).kind, len(opened(tmp_path).views)) == ("transforms", 6)


def test_a_readme_beside_the_capture_in_a_zip_is_passed_by(tmp_path):
    tools.opensfm(tmp_path / "all" / "scene")
    (tmp_path / "all" / "README.txt").write_text("A scene.")
    assert_is_the_sample(opened(tmp_path / shutil.make_archive(tmp_path / "all", "zip", tmp_path / "all")))


def test_polycam_has_depth_a_masked_border_and_raw_poses_if_no_others(tmp_path):
    cameras = tools.polycam(tmp_path)
    for kind, dtype in (("depth", np.uint16), ("confidence", np.uint8)):
        (cameras.parent / kind).mkdir()
        Image.fromarray(np.full((192, 256), 255, dtype)).save(cameras.parent / kind / "000.png")
    capture = opened(tmp_path)
    assert capture.in_metres and capture.views[0].depth.confidence == cameras.parent / "confidence" / "000.png"
    assert photos_of(capture)[0].mask[100, [0, 3, 4, 443, 444]].tolist() == [0, 0, 255, 255, 0]
    shutil.rmtree(cameras)
    view = opened(tmp_path).views[0]
    assert view.path.parent.name == "images" and not view.border
    np.testing.assert_allclose(view.camera.position, capture.views[0].camera.position + 0.1)


def test_scannetpp_has_its_split_its_masks_and_points_in_its_own_axes(tmp_path):
    file = tools.scannetpp(tmp_path, world=(1, 2, 0, 3))
    (masks := tmp_path / "dslr" / "resized_anon_masks").mkdir()
    Image.new("L", (448, 336), 255).save(masks / "002.png")
    edit(file, '"002.jpg"', '"002.jpg", "mask_path": "002.png"')
    for path in (tmp_path, tmp_path / "dslr", file.parent):
        capture = opened(path)
        assert (capture.kind, capture.test_views, capture.views[2].mask.path) == ("scannetpp", (2,), masks / "002.png")
        np.testing.assert_allclose(capture.points, tools.sample().points[:, [1, 2, 0]])


@pytest.mark.parametrize(("folder", "own"), [("sparse/0", None), ("sparse/0", bytes(8)), ("sparse_48/0", None)])
def test_points_may_be_only_in_a_ply(tmp_path, folder, own):
    shutil.copytree(SAMPLE / "images", tmp_path / "images")
    model = shutil.copytree(SAMPLE / "sparse" / "0", tmp_path / folder, ignore=shutil.ignore_patterns("points3D.bin"))
    write_ply_cloud(model / "points3D.ply", tools.sample().points, tools.sample().colors)
    if own:
        (model / "points3D.bin").write_bytes(own)
    capture = opened(tmp_path)
    assert capture.fingerprint == tools.sample().fingerprint and not capture.warnings


def test_a_model_without_its_photos_gives_way_to_the_transforms_beside_it(tmp_path):
    shutil.copytree(SAMPLE / "sparse", tmp_path / "colmap" / "sparse")
    tools.copy_photos(tmp_path / "images")
    for path in list((tmp_path / "images").iterdir()):
        path.rename(path.with_name(f"frame_{path.name}"))
    (tmp_path / "transforms.json").write_text(json.dumps(tools.transforms("images/frame_{}".format)))
    capture = opened(tmp_path)
    assert (capture.kind, len(capture.views)) == ("transforms", 6) and "photos are missing" in capture.notes[0]


@pytest.mark.parametrize("photos", ["photos", "far/away"])
def test_colmaps_photos_are_found_where_its_project_says_or_in_the_only_folder_that_has_them(tmp_path, photos):
    shutil.copytree(SAMPLE / "sparse", tmp_path / "sparse")
    for folder in (photos, "depth"):
        shutil.copytree(SAMPLE / "images", tmp_path / folder)
    (tmp_path / "sparse" / "0" / "project.ini").write_text("[General]\nimage_path=far\\away\n")
    assert opened(tmp_path).views[0].path.parent == tmp_path / photos


@pytest.mark.parametrize(
    ("names", "limits", "cause"),
    [
        (["../a.jpg"], {}, "points outside"),
        (["/a.jpg"], {}, "points outside"),
        (["a/b.jpg", "a\\b.jpg"], {}, "twice"),
        (["__MACOSX/._a.jpg"], {}, "empty"),
        (["a.jpg", "b.jpg"], {"MOST_FILES": 1}, "the limit is 1"),
        (["a.jpg"], {"ANY_GROWTH_BELOW": 1000}, "over 50 times its size"),
    ],
)
def test_a_bad_zip_is_refused_before_anything_is_written(tmp_path, cache, monkeypatch, names, limits, cause):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, bytes(100_000))
    for name, value in limits.items():
        monkeypatch.setattr(archives, name, value)
    with pytest.raises(InputError, match=cause):
        opened(tmp_path / "a.zip")
    assert not cache.exists()


def test_a_damaged_zip_leaves_nothing_half_unpacked(tmp_path, cache):
    archive = tmp_path / shutil.make_archive(tmp_path / "a", "zip", SAMPLE)
    whole = archive.read_bytes()
    for content in (whole[:-999], whole[:500_000] + bytes(9) + whole[500_009:]):
        archive.write_bytes(content)
        with pytest.raises(InputError, match=r"a\.zip: .*damaged or cut short"):
            opened(archive)
    assert not list(cache.rglob("*.jpg"))
    archive.write_bytes(whole)
    assert opened(archive).fingerprint == tools.sample().fingerprint
