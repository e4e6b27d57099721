"""Each guide's code, at `--effort fast`, on small files that are laid out as the real ones."""

import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.signal
import tifffile
import torch
from PIL import Image
from typer.testing import CliRunner

from genrecon.cli.demo_pictures import photograph
from genrecon.cli.main import app
from genrecon.client import Sensor
from genrecon.files.pictures import read_picture, to_picture, write_png
from tests.training.test_importing import LATENT, dcgan, keyed

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
FACE = photograph()[:, 50:182:2, 62:194:2].mean(axis=0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GENRECON_MODELS_DIR", str(tmp_path / "models"))
    monkeypatch.delenv("GENRECON_URL", raising=False)
    to_picture(FACE[None]).save("photo.jpg", quality=95)


def follow(guide, order, more=None):
    """Runs all of a guide's blocks, in this order. `more` has further options for commands on some files."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (GUIDES / guide).read_text(), re.DOTALL | re.MULTILINE)
    assert sorted(order) == list(range(len(blocks)))
    for language, code in (blocks[index] for index in order):
        if language == "python":
            exec(compile(code, guide, "exec"), {})
            continue
        for line in code.replace("\\\n", " ").splitlines():
            _, *words = shlex.split(line)
            if words[0] == "reconstruct":
                words += ["--effort", "fast", "--seed", "0", *(more or {}).get(words[1], ())]
            ran = CliRunner().invoke(app, words, catch_exceptions=False)
            assert ran.exit_code == 0 and "does_not_fit" not in ran.output, f"{line}\n{ran.output}"


def likeness(path, truth):
    """The correlation, since some images are right only up to scale."""
    image = tifffile.imread(path) if path.endswith(".tif") else read_picture(path)
    return np.corrcoef(image.ravel(), truth.ravel())[0, 1]


@pytest.mark.slow
def test_single_pixel():
    A = np.random.default_rng(0).standard_normal((400, 33 * 33))
    blocks = FACE.reshape(2, 33, 2, 33).transpose(0, 2, 1, 3).reshape(2, 2, -1)
    np.savez("camera.npz", A=A, y_house=0.08 * blocks @ A.T, y_boats=np.zeros((2, 2, 400)))
    follow("single-pixel.md", [2, 0, 1])
    assert likeness("scene.png", read_picture("truth.png")) > 0.95
    assert likeness("house.png", FACE) > 0.95


def test_mri():
    rows, columns = np.mgrid[-1:1:96j, -1:1:48j]
    head = np.pad(FACE[:, 13:53], [(15, 15), (4, 4)])
    places = [(-1, -1), (-1, 1), (1, -1), (1, 1)]
    maps = np.stack(
        [np.exp(-((rows - r) ** 2 + (columns - c) ** 2) / 2 + 1j * r * columns) for r, c in places]
    )
    scipy.io.savemat("head.mat", {"data": (head * maps / np.linalg.norm(maps, axis=0)).transpose(1, 2, 0)})
    follow("mri.md", [1, 0])
    assert np.sqrt(np.mean((tifffile.imread("slice.tif") - head) ** 2)) < 0.02


@pytest.mark.slow
def test_ct():
    def scan(angles, bins, **rest):
        sensing = {"kind": "radon", "angles": angles, "bins": bins, **rest}
        return Sensor(sensing, (1, 48, 48)).measure(tooth).reshape(len(angles), bins)

    tooth, angles = np.pad(0.05 * FACE[1:-1:2, 1:-1:2], 8), np.arange(0, 180, 6)
    np.save("sinogram.npy", scan(angles, 48))
    with h5py.File("tooth.h5", "w") as file:
        file["exchange/data"] = 100 + 900 * np.exp(-scan(angles, 640, centre=296.2))[:, None]
        file["exchange/data_white"], file["exchange/data_dark"] = (
            np.full((3, 1, 640), n) for n in (1000, 100)
        )
        file["exchange/theta"] = angles
    follow("ct.md", [0, 1, 2], {"tooth.h5": ["--shape", "48", "48"]})
    for path in ("slice.tif", "tooth.tif"):
        assert np.sqrt(np.mean((tifffile.imread(path) - tooth) ** 2)) < 0.003
    assert likeness("simulated.png", read_picture("truth.png")) > 0.97


def test_deblurring():
    psf, hand = 1.0 * (np.random.default_rng(0).random((65, 65)) < 0.01), np.pad(FACE[::2, ::2], 16)
    np.savez("lensless.npz", psf=psf, y=scipy.signal.fftconvolve(hand, psf, "same"))
    follow("deblurring.md", [2, 0, 1])
    truth = np.asarray(Image.open("photo.jpg"))
    assert likeness("blurred.png", truth) < 0.9 and likeness("sharp.png", truth) > 0.97
    assert likeness("hand.png", hand) > 0.97


@pytest.mark.slow
def test_generator():
    torch.manual_seed(0)
    network = dcgan(channels=1)
    torch.save(keyed(network), "netG.pth")
    *others, sample = (network(torch.randn(9, LATENT, 1, 1)).numpy() + 1) / 2
    np.save("held-out.npy", others)
    Path("sample.png").write_bytes(write_png(sample[None]))
    follow("generator.md", [0, 1, 2, 3])
    assert likeness("x.png", sample) > 0.97 and likeness("plain.png", sample) > 0.9
