"""PLY as other trainers and editors write it."""

import numpy as np
import pytest
import torch
from numpy.lib.recfunctions import append_fields
from plyfile import PlyData, PlyElement

from splatapp.core.errors import InputError
from splatapp.core.gaussians import SH_DC
from splatapp.formats.splat_files import read_splat_file, write_splat_file
from splatapp.train.init.given import read_init
from tests.export.models import UTM, random_model

MODEL = random_model(40)


@pytest.fixture
def columns(tmp_path):
    write_splat_file(tmp_path / "ours.ply", MODEL, pytest.fail)
    rows = PlyData.read(tmp_path / "ours.ply", mmap=False)["vertex"].data
    return {name: rows[name] for name in rows.dtype.names}


def rewritten(folder, columns, warn=pytest.fail, edit=bytes, before=(), **options):
    rows = np.rec.fromarrays(list(columns.values()), names=list(columns))
    path = folder / "theirs.ply"
    PlyData([*before, PlyElement.describe(rows, "vertex")], **options).write(path)
    path.write_bytes(edit(path.read_bytes()))
    return read_splat_file(path, warn)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byte_order": ">"},
        {"text": True},
        {"text": True, "edit": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b" \r\n").replace(b"0 ", b"0\t")},
        {"before": [PlyElement.describe(np.ones(3, [("fx", "f8")]), "camera")]},
        {"before": [PlyElement.describe(np.ones(3, [("fx", "f8")]), "camera")], "text": True},
    ],
)
def test_properties_are_read_by_name(tmp_path, columns, options):
    del columns["nx"], columns["ny"], columns["nz"]
    shuffled = dict(sorted((columns | {"label": np.zeros(40, "u1")}).items()))  # f_rest_10 before f_rest_2
    said = []
    back = rewritten(tmp_path, shuffled, said.append, **options).gaussians
    assert torch.equal(back.sh, MODEL.gaussians.sh) and torch.equal(back.means, MODEL.gaussians.means)
    assert len(said) == 1 and ("the element camera, label." if "before" in options else "use: label.") in said[0]


@pytest.mark.parametrize("scales", [2, 3])
def test_the_filter_of_mip_splatting_widens_and_fades(tmp_path, columns, scales):
    if scales == 2:
        del columns["scale_2"]
    filters = np.linspace(0, 0.2, 40, dtype="f4")
    back = rewritten(tmp_path, columns | {"filter_3D": filters}).gaussians
    before = MODEL.gaussians.log_scales[:, :scales].exp().numpy()
    after = np.hypot(before, filters[:, None])
    np.testing.assert_allclose(back.log_scales[:, :scales].exp(), after, rtol=1e-5)
    expected = MODEL.gaussians.logit_opacities.sigmoid().numpy() * (before / after).prod(1)
    np.testing.assert_allclose(back.logit_opacities.sigmoid(), expected, rtol=1e-5)
    assert back.logit_opacities[0] == MODEL.gaussians.logit_opacities[0]


@pytest.mark.parametrize("prefix", ["scalar_", "scal_", "scalar_scal_"])
@pytest.mark.parametrize("text", [False, True])
def test_a_file_saved_by_cloudcompare_is_the_same_gaussians(tmp_path, columns, prefix, text):
    plain = {name: columns.pop(name) for name in ("x", "y", "z", "nx", "ny", "nz")}
    plain |= dict.fromkeys(("red", "green", "blue"), np.zeros(40, "u1"))
    back = rewritten(tmp_path, plain | {prefix + name: x for name, x in columns.items()}, text=text)
    expected = vars(read_splat_file(tmp_path / "ours.ply", pytest.fail).gaussians)
    torch.testing.assert_close(vars(back.gaussians), expected, atol=0, rtol=0)
    torch.testing.assert_close(vars(read_init(tmp_path / "theirs.ply", pytest.fail).gaussians), expected)


def test_a_compressed_file_names_what_is_left_out(tmp_path):
    write_splat_file(tmp_path / "a.compressed.ply", MODEL, pytest.fail)
    ply, said = PlyData.read(tmp_path / "a.compressed.ply", mmap=False), []
    ply["vertex"].data = append_fields(ply["vertex"].data, "label", np.ones(40, "u1"), usemask=False)
    PlyData([PlyElement.describe(element.data, element.name) for element in ply]).write(tmp_path / "b.ply")
    assert len(read_splat_file(tmp_path / "b.ply", said.append).gaussians) == 40
    assert len(said) == 1 and "use: label." in said[0]


def test_a_bad_row_of_text_is_named(tmp_path, columns):
    def spoil(text):
        lines = text.split(b"\n")
        lines[70] = b"n/a " + lines[70].split(b" ", 1)[1]
        return b"\n".join(lines)

    with pytest.raises(InputError, match=r"line 71 is not the 62 numbers .*n/a"):
        rewritten(tmp_path, columns, text=True, edit=spoil)


def test_doubles_far_from_zero_get_an_origin(tmp_path, columns):
    exact = MODEL.gaussians.means.double().numpy() + UTM
    back = rewritten(tmp_path, columns | dict(zip("xyz", exact.T, strict=True)))
    assert np.abs(back.gaussians.means.double().numpy() + back.origin - exact).max() < 1e-6


def test_discs_and_plain_colours(tmp_path, columns):
    kept = {name: x for name, x in columns.items() if not name.startswith(("f_", "scale_2"))}
    colors = {name: np.full(40, value, "u1") for name, value in {"red": 255, "green": 51, "blue": 0}.items()}
    back = rewritten(tmp_path, kept | colors).gaussians
    torch.testing.assert_close(0.5 + SH_DC * back.sh, torch.tensor([1, 0.2, 0]).expand(40, 1, 3))
    assert back.log_scales[:, 2].max() < -20


def test_a_fourth_band_is_left_out_and_half_a_band_refused(tmp_path, columns):
    said, more = [], {f"f_rest_{i}": np.full(40, i, "f4") for i in range(72)}
    back = rewritten(tmp_path, columns | more, said.append).gaussians
    assert back.sh_degree == 3 and back.sh[0, 15].tolist() == [14, 38, 62] and "above degree 3" in said[0]
    del columns["f_rest_44"]
    with pytest.raises(InputError, match="44 f_rest properties"):
        rewritten(tmp_path, columns)


@pytest.mark.parametrize(
    ("comments", "up", "antialiased"),
    [
        (["Generated by Nerfstudio", "Vertical Axis: z"], (0, 0, 1), False),
        (["Exported from Brush", "Vertical axis: y", "SplatRenderMode: mip"], (0, -1, 0), True),
        (["up 0 3 4", "Vertical axis: y", "postshot.anti_aliasing=1"], (0, 0.6, 0.8), True),
        (["origin unknown", "up to date", "up 2 date", "origin information follows"], None, False),
    ],
)
def test_comments(tmp_path, columns, comments, up, antialiased):
    back = rewritten(tmp_path, columns, comments=comments)
    assert (back.up, back.antialiased, back.origin) == (up, antialiased, (0, 0, 0))


@pytest.mark.parametrize("comment", ["origin 1 2", "origin nan 0 0", "origin 1,5 2,5 3,5"])
def test_a_damaged_origin_is_refused(tmp_path, columns, comment):
    with pytest.raises(InputError, match="origin is not three finite numbers"):
        rewritten(tmp_path, columns, comments=[comment])


def test_text_that_ends_early_is_refused(tmp_path, columns):
    for cut in (lambda text: text[:-200], lambda text: text[: text.rindex(b"\n", 0, -1)]):
        with pytest.raises(InputError, match="cut short"):
            rewritten(tmp_path, columns, text=True, edit=cut)


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [(b"\n", b"\r\n", False), (b"property float nx\n", b"", False), (b"vertex 40", b"vertex 4", True)],
)
def test_more_than_the_header_says_is_warned_of(tmp_path, columns, old, new, text):
    said = []
    rewritten(tmp_path, columns, said.append, lambda content: content.replace(old, new), text=text)
    assert "longer than its header says" in said[0]
    rewritten(tmp_path, columns, pytest.fail, lambda content: content + b"\r\n", text=text)


def test_countless_empty_rows_of_text_are_refused(tmp_path, columns):
    empty = b"element nothing %d\nelement vertex" % 10**25
    with pytest.raises(InputError, match="too many"):
        rewritten(tmp_path, columns, edit=lambda content: content.replace(b"element vertex", empty), text=True)
