import io

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nori_bus import BusError, Image
from nori_bus.wire.images import shrunk
from nori_bus.wire.pictures import decode_picture
from tests.support.bus import refused, solid

RED = solid((255, 0, 0))


def saved(picture, kind="JPEG", **options):
    picture.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def test_a_standard_decoder_sees_our_red_as_red():
    assert PIL.Image.open(io.BytesIO(Image.of(RED).data)).getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=2)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_is_kept_as_it_came_and_decodes_as_in_pillow(mode, progressive):
    noise = np.random.default_rng(0).integers(0, 256, (37, 51, 3), np.uint8)
    jpeg = saved(PIL.Image.fromarray(noise).convert(mode), progressive=progressive)
    image = Image.of(jpeg, "raw")
    assert (image.encoding, image.height, image.width, image.to_jpeg()) == ("jpeg", 37, 51, jpeg)
    np.testing.assert_array_equal(image.to_rgb(), PIL.Image.open(io.BytesIO(jpeg)).convert("RGB"))
    assert not image.to_rgb().flags.writeable


def test_raw_is_a_lossless_copy_even_of_a_view():
    bgr = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    expected = bgr[:, :, ::-1].copy()
    image = Image.of(bgr[:, :, ::-1], "raw")
    bgr[:] = 0
    np.testing.assert_array_equal(image.to_rgb(), expected)


@pytest.mark.parametrize("source", [RED / 255, RED.transpose(2, 0, 1), RED[..., 0], RED[:0], "cup.jpg", None])
def test_what_is_not_hwc_uint8_is_refused(source):
    with refused("bad_input", "uint8 RGB"):
        Image.of(source)


def test_other_formats_and_false_sizes_are_refused():
    with refused("bad_input", "not a JPEG"):
        Image.of(saved(PIL.Image.fromarray(RED), "PNG"))
    with refused("bad_input", "declared as 8x8 is 32x24"):
        Image("jpeg", 8, 8, Image.of(RED).data).to_rgb()


def test_a_truncated_jpeg_is_refused_even_if_a_library_told_pillow_to_allow_it(monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    jpeg = Image.of(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).data
    with refused("bad_input", "JPEG"):
        Image.of(jpeg[: len(jpeg) // 2]).to_rgb()


NOISE = PIL.Image.fromarray(np.random.default_rng(1).integers(10, 50, (96, 128, 3), np.uint8))
END = b"\xff\xd9"
KINDS = {
    "baseline": saved(NOISE),
    "progressive": saved(NOISE, progressive=True),
    "restarts": saved(NOISE, restart_marker_rows=1),
    "grey": saved(NOISE.convert("L")),
    "cmyk": saved(NOISE.convert("CMYK")),
    "flat grey": saved(PIL.Image.new("RGB", (640, 480), (128, 128, 128))),
}
QUIRKS = {
    "none": lambda jpeg: jpeg,
    "stray bytes": lambda jpeg: jpeg.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
    "unknown JFIF": lambda jpeg: jpeg.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "zeros before the end": lambda jpeg: jpeg[:-2] + bytes(300) + END,
    "zeros after the end": lambda jpeg: jpeg + bytes(300),
    "a thumbnail": lambda jpeg: jpeg[:2] + b"\xff\xe1\x10\x02" + saved(NOISE.resize((8, 8))).ljust(4096) + jpeg[2:],
    "bytes before a restart": lambda jpeg: jpeg.replace(b"\xff\xd0", b"\1" * 12 + b"\xff\xd0", 1),
}


@pytest.mark.parametrize("quirk", QUIRKS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_cameras_quirks_are_harmless_and_hide_no_lost_tail(kind, quirk):
    whole = KINDS[kind]
    np.testing.assert_array_equal(
        Image.of(QUIRKS[quirk](whole)).to_rgb(), PIL.Image.open(io.BytesIO(whole)).convert("RGB")
    )
    scan = whole.rindex(b"\xff\xda")
    for share in (0.3, 0.6, 0.9):
        torn = whole[: scan + int(share * (len(whole) - scan))] + END
        with refused("bad_input", "truncated"):
            Image.of(QUIRKS[quirk](torn)).to_rgb()


@pytest.mark.parametrize("kind", ["baseline", "restarts"])
def test_a_lost_middle_and_a_tail_of_zeros_are_refused(kind):
    whole = KINDS[kind]
    half = len(whole) // 2
    for damaged in (whole[:half] + whole[half + 500 :], whole[:half] + bytes(half) + END):
        with refused("bad_input", "lost data"):
            Image.of(damaged).to_rgb()


@pytest.mark.parametrize(("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")])
def test_16_bit_grey_is_scaled(kind, dtype):
    levels = np.arange(256).reshape(16, 16)
    file = saved(PIL.Image.fromarray((levels * 257).astype(dtype)), kind)
    np.testing.assert_array_equal(decode_picture(file, 256).to_rgb(), np.dstack([levels] * 3))


@pytest.mark.parametrize(("value", "dtype"), [(900, np.uint16), (70_000, np.int32), (0.5, np.float32)])
def test_grey_whose_white_is_unknown_is_refused(value, dtype):
    with refused("bad_input", "8 bits"):
        decode_picture(saved(PIL.Image.fromarray(np.full((4, 4), value, dtype)), "TIFF"), 256)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK", "YCbCr", "HSV"])
def test_a_pillow_image_is_red_in_any_mode(mode):
    np.testing.assert_allclose(Image.of(PIL.Image.fromarray(RED).convert(mode), "raw").to_rgb(), RED, atol=2)


@given(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_jpeg_decodes_at_its_size_or_is_refused(damage):
    jpeg = bytearray(Image.of(RED).data)
    for at, value in damage:
        jpeg[at] = value
    try:
        assert Image("jpeg", 24, 32, bytes(jpeg)).to_rgb().shape == (24, 32, 3)
    except BusError as error:
        assert error.code == "bad_input"


def test_a_frame_is_scaled_down_in_proportion_and_never_up():
    jpeg = Image.of(RED).data
    assert shrunk(jpeg, 16).shape == (12, 16, 3)
    assert shrunk(jpeg, 32) is jpeg
    np.testing.assert_array_equal(shrunk(RED[:, :, ::-1], 16), solid((0, 0, 255), 12, 16))
    with refused("bad_input", "max_side_px"):
        shrunk(RED, 0)
