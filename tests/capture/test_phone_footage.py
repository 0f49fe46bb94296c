"""HDR and wide-gamut colour, mirrored video, and video with several tracks."""

import struct

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from splatapp.capture.describe import open_as_it_is
from splatapp.capture.images.decode import opened, read_header, stored_pixels
from splatapp.capture.video.frames import probe_video, sharpest_frames
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.progress import unreported
from tests.capture import dialects
from tests.capture.builders import noise, write_capture
from tests.capture.rooms import psnr
from tests.support import SAMPLE

PHOTO = np.array(Image.open(SAMPLE / "images" / "000.jpg"))
LIGHT = np.where(PHOTO > 10, ((PHOTO / 255 + 0.055) / 1.055) ** 2.4, PHOTO / 255 / 12.92)
# From sRGB, as BT.2087 and the ICC's registry give them.
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
TO_ADOBE = np.array([[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]])
P3_IN_XYZ = {b"rXYZ": (0.5151, 0.2412, -0.0011), b"gXYZ": (0.2920, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
LUMA = np.array([0.2627, 0.6780, 0.0593])
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def hlg(nits):
    scene = nits / 1000 * np.maximum(nits @ LUMA / 1000, 1e-9)[..., None] ** (1 / 1.2 - 1)
    return np.where(
        scene > 1 / 12, 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073, np.sqrt(3 * scene)
    )


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def gamma(light):
    return np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


def hdr_frame(path, signal, transfer):
    y = signal @ LUMA
    planes = [64 + 876 * y, 512 + 896 * (signal[..., 2] - y) / 1.8814, 512 + 896 * (signal[..., 0] - y) / 1.4746]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", rate=4, width=y.shape[1], height=y.shape[0], pix_fmt="yuv444p10le")
        codec = stream.codec_context
        codec.color_primaries, codec.color_trc, codec.colorspace, codec.color_range = 9, transfer, 9, 1
        for _ in range(3):
            frame = av.VideoFrame(stream.width, stream.height, "yuv444p10le")
            frame.colorspace, frame.color_range = 9, 1
            for plane, values in zip(frame.planes, planes, strict=True):
                plane.update(np.pad(np.rint(values).astype("<u2"), ((0, 0), (0, plane.line_size // 2 - y.shape[1]))))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return first_frame(path)


def first_frame(path):
    return np.array(next(sharpest_frames(path, probe_video(path), 3, unreported))[1])


@pytest.mark.parametrize(("encode", "transfer"), [(hlg, 18), (pq, 16), (lambda x: gamma(x.clip(max=203) / 203), 1)])
def test_hdr_and_wide_gamut_video_looks_like_the_photo_and_keeps_its_highlights(tmp_path, encode, transfer):
    assert psnr(hdr_frame(tmp_path / "a.mkv", encode(203 * LIGHT @ TO_BT2020.T), transfer), PHOTO) > 38
    if transfer != 1:
        greys = np.kron([[[150], [203], [400], [1000]]], np.ones((16, 16, 3)))
        assert (np.diff(hdr_frame(tmp_path / "b.mkv", encode(greys), transfer)[8, 8::16, 1].astype(int)) > 1).all()


def display_p3():
    profile = bytearray(SRGB)
    for tag, xyz in P3_IN_XYZ.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(65536 * x) for x in xyz))
    return bytes(profile)


def pixels_of(path):
    with opened(path) as image:
        return np.array(stored_pixels(image))


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.png", "RGBA"), ("a.tif", "RGB"), ("a.jpg", "RGB")])
def test_a_display_p3_photo_is_converted(tmp_path, name, mode):
    stored = Image.fromarray(np.rint(255 * gamma(LIGHT @ TO_P3.T)).astype(np.uint8)).convert(mode)
    stored.save(
        tmp_path / name, icc_profile=display_p3(), **({"quality": 100, "subsampling": 0} if "jpg" in name else {})
    )
    pixels = pixels_of(tmp_path / name)
    assert pixels.shape[2] == len(mode) and psnr(pixels[..., :3], PHOTO) > 44 > 38 > psnr(stored.convert("RGB"), PHOTO)


def test_a_cameras_adobe_rgb_is_known_by_its_exif(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    stored = np.rint(255 * (LIGHT @ TO_ADOBE.T) ** (256 / 563)).astype(np.uint8)
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    assert psnr(pixels_of(tmp_path / "a.jpg"), PHOTO) > 42 > 38 > psnr(stored, PHOTO)


def test_srgb_is_untouched_a_damaged_profile_is_named_and_a_released_run_converts_nothing(tmp_path):
    root, pixels = write_capture(tmp_path), noise(48, 32)
    for name, profile in {"a": SRGB, "b": SRGB[:99], "c": display_p3()}.items():
        Image.fromarray(pixels).save(root / "images" / f"{name}.png", icc_profile=profile)
    assert read_header(root / "images" / "a.png").profile == "srgb"
    for rules, same in ((2, [True, True, False]), (1, [True] * 3)):
        capture = dialects.opened(root, capture_rules=rules)
        assert [np.array_equal(x.color.permute(1, 2, 0), pixels) for x in dialects.photos_of(capture)[:3]] == same
        assert "(b.png) have a damaged colour profile" in capture.warnings[0]


def write_tracks(path, sizes, frame=None, **display):
    with av.open(str(path), "w", format="mp4") as container:
        streams = [container.add_stream("mjpeg", rate=10, width=w, height=h, pix_fmt="yuvj444p") for w, h in sizes]
        if display:
            streams[0].set_display_rotation(**display)
        for stream in streams:
            pixels = noise(stream.width, stream.height) if frame is None else frame
            for each in [*(av.VideoFrame.from_ndarray(pixels, format="rgb24") for _ in range(3)), None]:
                container.mux(stream.encode(each))
    return path


@pytest.mark.parametrize("turns", range(4))
def test_a_mirrored_video_comes_as_a_player_shows_it(tmp_path, turns):
    stored = np.kron(noise(3, 2), np.ones((16, 16, 1), np.uint8))
    path = write_tracks(tmp_path / "selfie.mp4", [(48, 32)], stored, degrees=90 * turns, hflip=True)
    np.testing.assert_allclose(first_frame(path).astype(int), np.rot90(stored, turns)[:, ::-1], atol=6)


def test_a_second_lens_is_refused_with_how_to_convert_it_and_another_track_is_named(tmp_path):
    with pytest.raises(InputError, match=r"each of two lenses(.|\n)*equirectangular"):
        open_as_it_is(write_tracks(tmp_path / "a.insv", [(64, 64)] * 2).parent, Config())
    capture = open_as_it_is(write_tracks(tmp_path / "b.mp4", [(64, 48), (32, 24)]), Config())
    assert "2 video tracks" in capture.warnings[0] and capture.views[0].camera.width == 64
