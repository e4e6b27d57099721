import gzip
import struct

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from genrecon.schema.base import InputError
from genrecon.training.images import load_images

COLOUR = np.random.default_rng(0).integers(0, 256, (5, 3, 6, 8), dtype=np.uint8)
GREY = COLOUR[:, :1]


def same(images, levels):
    return images.shape == levels.shape and np.allclose(images.float(), levels / 127.5 - 1, atol=1e-3)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    "array",
    [
        COLOUR,
        COLOUR.transpose(0, 2, 3, 1),
        COLOUR.transpose(2, 3, 1, 0),
        np.asfortranarray(COLOUR),
        COLOUR / 255,
        (COLOUR / 127.5 - 1).astype(">f4"),
        COLOUR.astype(np.int64),
    ],
)
def test_every_order_of_axes_and_plain_range_gives_the_same_images(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    np.savez(tmp_path / "x.npz", pictures=array, labels=np.arange(5))
    savemat(tmp_path / "x.mat", {"X": array})
    assert same(load_images(tmp_path / "x.npy"), COLOUR)
    assert same(load_images(tmp_path / "x.npz", variable="pictures"), COLOUR)
    assert same(load_images(tmp_path / "x.mat"), COLOUR)


def test_a_range_in_doubt_is_asked_for():
    twelve_bits = GREY.astype(np.uint16) * 16
    with pytest.raises(InputError, match="--pixel-range"):
        load_images(twelve_bits)
    assert same(load_images(twelve_bits, pixel_range=(0, 255 * 16)), GREY)
    with pytest.raises(InputError, match="does not hold"):
        load_images(twelve_bits, pixel_range=(0, 255))
    assert same(load_images(GREY > 100), (GREY > 100) * 255)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((10, 784)), "N × H × W"),
        (np.zeros((28, 28, 3)), "N × H × W"),
        (np.zeros((28, 28, 500)), "MATLAB"),
        (np.zeros((8, 4, 6, 6)), "1 or 3 channels"),
        (np.full((9, 6, 6), np.nan), "NaN"),
        (np.zeros((9, 6, 6), complex), "real"),
        (np.zeros((0, 6, 6)), "shape"),
    ],
)
def test_arrays_that_are_not_plainly_images_are_refused(array, message):
    with pytest.raises(InputError, match=message):
        load_images(array)


def test_resizing_cuts_the_centre_and_does_not_stretch():
    wide = np.zeros((2, 16, 32))
    wide[:, :, 8:24] = 1
    assert load_images(wide, size=(8, 8), channels=3).float().allclose(torch.ones(2, 3, 8, 8), atol=1e-3)
    assert load_images(np.zeros((300, 100, 200), np.uint8), limit=2).shape == (2, 1, 32, 64)


def test_a_folder_is_read_in_depth_without_its_clutter(tmp_path):
    for index, image in enumerate(COLOUR):
        (tmp_path / f"class {index}").mkdir()
        Image.fromarray(image.transpose(1, 2, 0)).save(tmp_path / f"class {index}" / "a.PNG")
    (tmp_path / "._a.png").write_bytes(b"a resource fork")
    (tmp_path / "labels.csv").write_text("a,1")
    assert same(load_images(tmp_path), COLOUR)
    assert np.allclose(load_images(tmp_path, channels=1), load_images(COLOUR, channels=1), atol=0.01)
    Image.new("L", (40, 30)).save(tmp_path / "other.jpg")
    assert load_images(tmp_path).shape == (6, 3, 6, 6)
    (tmp_path / "torn.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"torn\.png"):
        load_images(tmp_path)


def test_idx_files_and_their_folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(GREY[:, 0])))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(GREY[:2, 0]))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(np.arange(5, dtype=np.uint8)))
    (tmp_path / "cut-idx3-ubyte").write_bytes(idx(GREY[:, 0])[:-1])
    assert same(load_images(tmp_path), GREY)
    assert same(load_images(tmp_path / "t10k-images.idx3-ubyte"), GREY[:2])
    for name, message in [("train-labels-idx1-ubyte", "labels"), ("cut-idx3-ubyte", "copy it again")]:
        with pytest.raises(InputError, match=message):
            load_images(tmp_path / name)


def test_a_torchvision_data_set_that_is_already_downloaded(tmp_path):
    raw = tmp_path / "KMNIST/raw"
    raw.mkdir(parents=True)
    for split, images in [("train", GREY[:, 0]), ("t10k", GREY[:2, 0])]:
        (raw / f"{split}-images-idx3-ubyte").write_bytes(idx(images))
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(idx(np.zeros(len(images), np.uint8)))
    assert same(load_images("torchvision:kmnist", downloads=tmp_path), GREY)
    with pytest.raises(InputError, match="no data set 'Digits'"):
        load_images("torchvision:Digits", downloads=tmp_path)


def test_a_deep_stack_of_pages_honours_the_declared_range(tmp_path, caplog):
    first, *others = map(Image.fromarray, GREY[:, 0].astype(np.uint16) * 16)
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)
    for source in (tmp_path, tmp_path / "stack.tif"):
        assert same(load_images(source, pixel_range=(0, 255 * 16)), GREY)
    assert len(load_images(tmp_path, pixel_range=(0, 4095), limit=2)) == 2 and not caplog.text
    assert same(load_images(tmp_path), GREY.astype(float) * 16 / 257) and "--pixel-range" in caplog.text
    with pytest.raises(InputError, match=r"stack\.tif.*0 to 255"):
        load_images(tmp_path, pixel_range=(0, 255))
