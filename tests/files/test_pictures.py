import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image, ImageOps

from genrecon.files.pictures import read_picture, read_pictures, tile, write_png
from genrecon.files.source import Source
from genrecon.files.writing import write_tiff
from genrecon.schema.base import InputError
from genrecon.sensing import pictures as released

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
        *[(mode, "TIFF") for mode in ("L", "LA", "P", "RGB", "RGBA")],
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
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(Image.fromarray(LEVELS), exif=exif))))
    data = saved(Image.fromarray(LEVELS), format, exif=exif)
    np.testing.assert_allclose(read_picture(data)[0], np.asarray(upright) / 255, atol=1e-6)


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
        (tmp_path / "absent.png", {}, "absent.png: cannot be read"),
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


def tiff(array, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


def pages(data):
    return read_pictures(Source(Path("x.tif"), content=data)).values


DEEP = LEVELS.astype(np.uint16) * 257
REVERSED_PALETTE = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))


@pytest.mark.parametrize(
    "data",
    [
        tiff(LEVELS / 255),
        tiff((LEVELS / 255).astype(">f4"), byteorder=">", bigtiff=True),
        tiff(DEEP, compression="lzw", predictor=True),
        tiff(DEEP.astype(np.uint32), compression="zlib", tile=(16, 16)),
        tiff(DEEP.astype(np.uint32) * 65537),
        tiff(~DEEP, photometric="miniswhite"),
        tiff(~LEVELS, photometric="miniswhite", metadata=None),
        tiff(1 - LEVELS / 255, photometric="miniswhite"),
        tiff(~LEVELS, photometric="palette", colormap=REVERSED_PALETTE),
        tiff(np.stack([DEEP] * 3), photometric="rgb", planarconfig="separate"),
        png_encode(np.stack([DEEP] * 3, axis=2)),
    ],
    ids=range(11),
)
def test_any_depth_and_polarity_gives_the_same_picture(data):
    np.testing.assert_allclose(read_picture(data), LEVELS[None] / 255, atol=1e-6)


def test_deep_colour_keeps_its_depth():
    colour = np.random.RandomState(1).randint(0, 65536, (6, 8, 3)).astype(np.uint16)
    hyperstack = tiff(colour.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"})
    for data in (tiff(colour), png_encode(colour), hyperstack):
        np.testing.assert_array_equal(pages(data), colour.transpose(2, 0, 1)[None])


def test_a_mask_of_one_bit_keeps_its_polarity():
    mask = LEVELS > 100
    fax = tiff(~mask, photometric="miniswhite", metadata=None)
    for data in (tiff(mask), fax, saved(Image.fromarray(mask)), saved(Image.fromarray(mask), "TIFF")):
        np.testing.assert_array_equal(read_picture(data)[0], mask)


def test_twelve_bits_in_a_deeper_file_are_declared_or_noted(tmp_path, caplog):
    counts = np.rint(LEVELS / LEVELS.max() * 4095).astype(np.uint16)
    (tmp_path / "x.tif").write_bytes(tiff(counts))
    np.testing.assert_allclose(
        read_picture(tmp_path / "x.tif", pixel_range=(0, 4095))[0], counts / 4095, 1e-6
    )
    assert not caplog.text
    np.testing.assert_allclose(read_picture(tmp_path / "x.tif")[0], counts / 65535, 1e-6)
    assert "if white is 4095" in caplog.text


def test_a_float_just_below_black_is_black():
    assert read_picture(tiff(np.where(LEVELS > 100, 1.0002, -0.0001))).min() == 0


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG"])
def test_every_page_is_read_and_none_is_dropped(format):
    stack = np.stack([np.roll(LEVELS, k, 1) for k in range(3)])
    first, *others = map(Image.fromarray, stack)
    data = saved(first, format, save_all=True, append_images=others)
    np.testing.assert_array_equal(pages(data), stack[:, None])
    with pytest.raises(InputError, match="holds 3 images"):
        read_picture(data)
    with pytest.raises(InputError, match="shrink"):
        read_picture(data, max_pixels=100)


def test_a_thumbnail_is_no_page_but_another_size_is_refused():
    def two(**second):
        buffer = io.BytesIO()
        with tifffile.TiffWriter(buffer) as file:
            file.write(LEVELS, metadata=None)
            file.write(LEVELS[:2, :5], metadata=None, **second)
        return buffer.getvalue()

    np.testing.assert_array_equal(pages(two(subfiletype=1)), LEVELS[None, None])
    with pytest.raises(InputError, match="differ in size"):
        pages(two())


@pytest.mark.parametrize("shape", [(1, 1, 6, 8), (3, 1, 6, 8), (4, 1, 9, 3), (1, 3, 6, 8), (3, 3, 6, 8)])
def test_a_written_tiff_keeps_every_bit(shape):
    images = 300 * np.random.RandomState(3).standard_normal(shape).astype(np.float32)
    np.testing.assert_array_equal(pages(write_tiff(images)), images)


def test_the_released_import_path_reads_pictures():
    np.testing.assert_allclose(
        released.read_picture(saved(Image.fromarray(LEVELS)), GREY)[0], LEVELS / 255, 1e-6
    )
