import io

import numpy as np
import pytest
from PIL import Image

from genrecon.files.pictures import read_picture, tile, write_png
from genrecon.schema.base import InputError

LEVELS = np.random.RandomState(0).randint(0, 256, (6, 8)).astype(np.uint8)
GREY = (1, 6, 8)


def saved(picture, format="PNG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *[(mode, "PNG") for mode in ("L", "LA", "P", "RGB", "RGBA")],
        ("P", "GIF"),
        ("RGB", "BMP"),
        ("CMYK", "TIFF"),
        ("L", "PPM"),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_gives_the_same_levels(mode, format, channels):
    image = read_picture(saved(Image.fromarray(LEVELS).convert(mode), format), (channels, 6, 8))
    assert image.dtype == np.float32
    np.testing.assert_allclose(image, np.broadcast_to(LEVELS / 255, (channels, 6, 8)), atol=1e-6)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_keep_their_depth(format):
    deep = np.random.RandomState(1).randint(0, 65536, (6, 8)).astype(np.uint16)
    np.testing.assert_allclose(
        read_picture(saved(Image.fromarray(deep), format), GREY)[0], deep / 65535, 1e-6
    )


def test_floats_are_taken_as_they_are_or_refused():
    values = (LEVELS / 255).astype(np.float32)
    np.testing.assert_array_equal(read_picture(saved(Image.fromarray(values), "TIFF"), GREY)[0], values)
    with pytest.raises(InputError, match="scale them"):
        read_picture(saved(Image.fromarray(values * 300), "TIFF"), GREY)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_exif_rotation_is_applied(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(Image.fromarray(np.rot90(LEVELS)), format, exif=exif)
    np.testing.assert_allclose(read_picture(data, GREY)[0], LEVELS / 255, atol=1e-6)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_ground_stays_visible(ink):
    drawing = Image.merge("LA", [Image.new("L", (8, 6), ink), Image.fromarray(LEVELS)])
    expected = LEVELS / 255 if ink else 1 - LEVELS / 255
    np.testing.assert_allclose(read_picture(saved(drawing), GREY)[0], expected, atol=1e-6)
    assert (read_picture(saved(drawing), GREY, background=ink / 255) == ink / 255).all()


def test_another_size_is_cut_to_its_centre_and_averaged():
    wide = np.zeros((120, 400), np.uint8)
    wide[:, 100:300] = 255 * (np.indices((120, 200)).sum(0) % 2)
    np.testing.assert_allclose(read_picture(saved(Image.fromarray(wide)), (1, 12, 12)), 0.5, atol=0.01)


def test_bad_files_are_named(tmp_path):
    whole = saved(Image.fromarray(LEVELS))
    for source, options, cause in [
        (b"hello", {}, "known format"),
        (whole[:60], {}, "cannot be read"),
        (whole, {"max_pixels": 47}, "shrink"),
        (tmp_path / "absent.png", {}, "absent.png cannot be read"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_picture(source, GREY, **options)


def test_a_written_picture_reads_back():
    image = np.random.RandomState(2).randint(0, 256, (1, 3, 6, 8)) / 255
    np.testing.assert_allclose(
        read_picture(write_png(2 * image - 1, (-1, 1)), (3, 6, 8)), image[0], atol=1e-6
    )


def test_tiles_run_along_rows():
    grid = tile(np.arange(3.0).reshape(3, 1, 1, 1), gap=1, fill=9)
    assert grid[0].tolist() == [[0, 9, 1], [9, 9, 9], [2, 9, 9]]
