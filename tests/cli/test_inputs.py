"""The requests that `reconstruct` and `measure` make of files as labs save them."""

import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import tifffile
from PIL import Image
from typer.testing import CliRunner

from genrecon.cli import measure, output, reconstruct
from genrecon.cli.main import app
from genrecon.client import Sensor
from genrecon.operators import build

RNG = np.random.RandomState(0)
ROW, COLUMN = np.mgrid[:16, :24]
LEVELS = np.rint(200 * np.exp(-((ROW - 6) ** 2 + (COLUMN - 14) ** 2) / 20) + 20 * RNG.rand(16, 24) + 1)
LEVELS = LEVELS.astype(np.uint8)
X = LEVELS / 255
COLOUR = np.stack([X, X[::-1], X[:, ::-1]])
SEEN = RNG.rand(16, 24) < 0.4
PATTERNS = RNG.rand(50, 16, 24) < 0.5
A = PATTERNS.reshape(50, -1)
KERNEL = RNG.rand(3, 5)
MAPS = RNG.randn(4, 16, 24) + 1j * RNG.randn(4, 16, 24)
SHAPES = {"natural": None, "small": (1, 16, 24), "tiny": (1, 8, 8)}


def centred(image):
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image, (-2, -1)), norm="ortho"), (-2, -1))


def run(line, status=0):
    ran = CliRunner().invoke(app, shlex.split(line), env={"GENRECON_URL": None}, catch_exceptions=False)
    assert ran.exit_code == status, ran.output
    return ran


@pytest.fixture(autouse=True)
def made(tmp_path, monkeypatch):
    """Stops `reconstruct` where it would start the solver, and collects the requests."""
    requests = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(measure, "_generated", lambda model, *_: SHAPES[model])
    monkeypatch.setattr(reconstruct, "_here", lambda *given: requests.append(given[3](SHAPES[given[2]])))
    monkeypatch.setattr(output, "write_result", lambda *_: None)
    Image.fromarray(LEVELS).save("x.png")
    Image.fromarray(SEEN).save("seen.png")
    return requests


@pytest.fixture
def explains(made):
    """Checks that the request's own A, applied to the true images, gives the request's y."""

    def check(line, images=X, model="natural", atol=1e-9):
        ran = run(f"reconstruct {line} --model {model} --out x.npy")
        request, uploads = made.pop()
        shape = request.shape or SHAPES[model]
        assert shape[1:] == images.shape[-2:]
        operator = build(request.sensing, shape, request.measurements.shape[1], *uploads)
        np.testing.assert_allclose(
            request.measurements, operator.measure(images.reshape(-1, *shape)), atol=atol
        )
        assert f"Read {line.split()[0].partition(':')[0]}" in ran.stdout
        return request

    return check


def refused(line, cause, command="reconstruct", model="natural"):
    message = run(f"{command} {line} --model {model} --out out.npy", 2).stderr
    assert cause in message, message


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
@pytest.mark.parametrize("layout", ["", "--layout column-major"])
def test_a_stack_fixes_the_places_of_the_pixels(explains, axes, layout):
    scipy.io.savemat(
        "rig.mat", {"data": {"patterns": PATTERNS.transpose(axes), "y": (A @ X.ravel())[:, None]}}
    )
    explains(f"rig.mat --matrix rig.mat {layout}")
    explains(f"rig.mat --sensing matrix {layout}", model="small")


def test_a_flat_matrix_follows_the_layout_and_may_be_sparse(explains):
    scipy.sparse.save_npz("A.npz", scipy.sparse.csc_matrix(A.T))
    np.savetxt("y.csv", np.c_[0.01 * np.arange(50), A @ X.ravel("F")], delimiter=",")
    explains("y.csv --matrix A.npz --layout column-major --shape 16 24")
    explains("y.csv:2 --set sensing.id=A.npz --layout column-major --shape 1x16x24")
    refused("y.csv --matrix A.npz", "--shape")


def test_pages_of_a_picture_are_patterns(explains):
    tifffile.imwrite("patterns.tif", PATTERNS * np.uint8(255))
    np.save("y.npy", A @ X.ravel())
    explains("y.npy --matrix patterns.tif")


@pytest.mark.parametrize("layout", ["chw", "hwc", "column-major"])
def test_a_small_picture_is_one_y(explains, layout):
    small = np.rint(255 * COLOUR.reshape(3, 8, 2, 12, 2).mean((2, 4))).astype(np.uint8)
    Image.fromarray(small.transpose(1, 2, 0)).save("small.png")
    explains(f"small.png --factor 2 --layout {layout}", COLOUR, atol=0.002)
    grey = np.tensordot([0.299, 0.587, 0.114], COLOUR, 1)
    explains(f"small.png --factor 2 --layout {layout} --pixel-range -1 1", 2 * grey - 1, "small", atol=0.004)


def test_a_picture_is_not_taken_for_rows_of_readings():
    refused("x.png --matrix-seed 1", "16 images of 24", model="small")
    refused("x.png --factor 4", "4 × 6", model="small")


@pytest.mark.parametrize("option", ["--mask", "--sensing mask --indices"])
def test_a_mask_may_be_a_picture_and_y_the_picture_with_holes(explains, option):
    Image.fromarray(np.rint(255 * COLOUR * SEEN).astype(np.uint8).transpose(1, 2, 0)).save("holes.png")
    explains(f"holes.png {option} seen.png", COLOUR)
    np.save("y.npy", X.T[SEEN.T])
    explains(f"y.npy {option} seen.png --layout column-major")
    np.savetxt("seen.txt", SEEN.ravel("F"))
    explains(f"y.npy {option} seen.txt --layout column-major", model="small")
    refused(f"y.npy {option} x.png", "a mask holds 0 and one value")


def test_a_list_may_begin_with_0_but_not_with_a_heading(explains):
    np.save("y.npy", X.ravel()[[0, 9, 4]])
    Path("seen.csv").write_text("0\n9\n4\n")
    explains("y.npy --sensing mask --indices seen.csv", model="small")
    Path("seen.csv").write_text("0\n0\n4\n")
    refused("y.npy --sensing mask --indices seen.csv", "may be a heading", model="small")


def test_a_blurred_frame_and_its_kernel(explains):
    np.savez("lens.npz", y=scipy.ndimage.convolve(X, KERNEL), psf=KERNEL)
    explains("lens.npz --sensing convolution")
    levels = np.rint(255 * KERNEL).astype(np.uint8)
    Image.fromarray(levels).save("psf.png")
    frames = scipy.ndimage.convolve(COLOUR[:2], levels[None] / levels.sum())[:, ::2, ::2]
    tifffile.imwrite("frames.tif", frames, photometric="minisblack")
    explains("frames.tif --kernel psf.png --set sensing.stride=2", COLOUR[:2])


def test_a_grid_of_blocks(explains):
    matrix = RNG.randn(5, 64)
    grid = X.reshape(2, 8, 3, 8).transpose(0, 2, 1, 3).reshape(2, 3, 64) @ matrix.T
    np.savez("camera.npz", A=matrix, y_one=grid, y_list=grid.reshape(6, 5), y_turned=grid.reshape(6, 5).T)
    for model in ("natural", "tiny"):
        explains("camera.npz:y_one --matrix camera.npz --block 8", model=model)
    for name in ("y_list", "y_turned"):
        explains(f"camera.npz --variable {name} --matrix camera.npz:A --block 8 8 --shape 1 16 24")
    refused("camera.npz --matrix camera.npz --block 8", "--variable NAME")
    refused("camera.npz:y_one --matrix camera.npz:B --block 8", "--matrix camera.npz:NAME")


@pytest.mark.parametrize("views", [20, 32])
def test_a_sinogram_either_way_round(explains, views):
    square, angles = np.pad(X, [(8, 8), (4, 4)]), np.linspace(0, 180, views, endpoint=False)
    sinogram = Sensor({"kind": "radon", "angles": angles, "bins": 32}, (1, 32, 32)).measure(square)
    np.savetxt("angles.txt", np.radians(angles))
    for stored in (sinogram.reshape(views, 32), sinogram.reshape(views, 32).T):
        tifffile.imwrite("sinogram.tif", stored)
        explains(f"sinogram.tif --angles {views}", square)
        explains("sinogram.tif --angles angles.txt", square)
    refused("sinogram.tif --angles 19 --shape 32 32", "19 × bins")
    np.save("noise.npy", RNG.rand(32, 32))
    refused("noise.npy --angles 32", "which axis holds the angles")


def test_a_synchrotron_scan_is_flat_fielded(explains):
    slices, angles = np.pad(COLOUR[:2], [(0, 0), (4, 4), (0, 0)]) / 10, np.arange(0.0, 180, 20)
    integrals = Sensor({"kind": "radon", "angles": angles, "bins": 24}, (1, 24, 24)).measure(slices)
    dark, white = RNG.rand(3, 2, 24), 900 + 100 * RNG.rand(4, 2, 24)
    with h5py.File("scan.h5", "w") as file:
        transmitted = np.exp(-integrals.reshape(2, 9, 24).swapaxes(0, 1))
        file["exchange/data"] = dark.mean(0) + (white.mean(0) - dark.mean(0)) * transmitted
        file["exchange/data_dark"], file["exchange/data_white"], file["exchange/theta"] = dark, white, angles
    explains("scan.h5 --sensing radon", slices)


@pytest.mark.parametrize("transform", [centred, lambda image: np.fft.fft2(image, norm="ortho")])
def test_the_zeros_of_k_space_give_the_mask_and_its_strength_the_centre(explains, transform):
    seen = SEEN | (abs(transform(X)) > 0.5)
    np.save("k.npy", transform(X) * seen)
    assert explains("k.npy").sensing.centered == (transform is centred)
    np.savez("both.npz", y=transform(X)[seen], mask=seen)
    explains("both.npz --sensing fourier")
    np.savetxt("parts.txt", transform(X)[seen].view(float).reshape(-1, 2))
    explains("parts.txt --sensing fourier --set sensing.mask=both.npz")
    np.save("shifted.npy", np.fft.fftshift(seen))
    refused("k.npy --mask shifted.npy", "sampled entries are 0")
    refused("x.png --sensing fourier", "complex")


def test_coils_may_be_first_or_last(explains, made):
    scipy.io.savemat("scan.mat", {"kspace": (centred(MAPS * X) * SEEN).transpose(1, 2, 0), "maps": MAPS})
    explains("scan.mat --coils scan.mat --set sensing.centered=true")
    run("reconstruct scan.mat --coils auto --model natural --out x.npy")
    np.testing.assert_allclose(made[0][0].measurements, centred(MAPS * X)[:, SEEN].reshape(1, -1))


def test_a_table_of_hadamard_coefficients_needs_its_order(explains):
    square, natural = X[:, :16], scipy.linalg.hadamard(16) / 4
    walsh = natural[np.argsort((np.diff(natural) != 0).sum(1))]
    np.savetxt("table.csv", natural @ square @ natural.T * SEEN[:, :16], delimiter=",")
    assert len(explains("table.csv --order natural", square).sensing.indices) <= SEEN[:, :16].sum()
    np.save("corner.npy", (walsh @ square @ walsh.T)[:5, :5])
    explains("corner.npy --order walsh --shape 16 16", square)
    refused("table.csv --sensing hadamard", "--order walsh")
    run("reconstruct table.csv --sensing hadamard --images-in rows --model small --out x.npy")


@pytest.mark.parametrize(
    ("operator", "m"),
    [
        ("--matrix-seed 1 --block 8 --ratio 0.1", 36),
        ("--sensing bernoulli --matrix-seed 1 --ratio 0.25", 96),
        ("--order cake-cutting --set sensing.split=true --ratio 0.25", 192),
        ("--sensing mask --matrix-seed 1 --ratio 0.5", 192),
        ("--mask seen.png", SEEN.sum()),
        ("--sensing fourier --mask seen.png --coils maps.npy", 4 * SEEN.sum()),
        ("--angles 10", 300),
        ("--kernel kernel.npy", 384),
        ("--matrix A.mtx", 50),
    ],
)
@pytest.mark.parametrize("suffix", ["npy", "json"])
def test_reconstruct_takes_what_measure_writes(explains, operator, m, suffix):
    np.save("maps.npy", MAPS)
    np.save("kernel.npy", KERNEL)
    scipy.io.mmwrite("A.mtx", scipy.sparse.coo_array(A * 1.0))
    run(f"measure x.png x.png --model natural {operator} --out y.{suffix}")
    options = operator.partition("--ratio")[0] + " --shape 16 24" * (suffix == "npy")
    assert explains(f"y.{suffix} {options}", np.stack([X, X])).measurements.shape == (2, m)


def measured(line, model="natural"):
    ran = run(f"measure {line} --factor 1 --model {model} --out y.npy --truth truth.npy")
    return np.load("truth.npy"), ran


def test_measure_keeps_the_size_depth_and_pages_of_pictures():
    tifffile.imwrite("deep.tif", np.stack([LEVELS, LEVELS[::-1]]).astype(np.uint16) * 16)
    images, ran = measured("deep.tif --pixel-range 0 4095")
    np.testing.assert_array_equal(images[:, 0], [16.0 * LEVELS, 16.0 * LEVELS[::-1]])
    assert "2 images of 1 × 16 × 24" in ran.stdout and not ran.stderr
    assert "--pixel-range" in measured("deep.tif")[1].stderr
    tifffile.imwrite("float.tif", 300 * X - 5)
    np.testing.assert_array_equal(measured("float.tif")[0][0, 0], 300 * X - 5)
    refused("float.tif --factor 1", "--pixel-range", "measure", "small")
    assert "made 1 × 8 × 8 from 1 × 16 × 24" in measured("x.png", "tiny")[1].stdout
    np.testing.assert_allclose(measured("x.png --pixel-range -1 1")[0][0, 0], 2 * X - 1)


def test_measure_takes_arrays_with_their_axes_in_any_usual_order():
    for array in (COLOUR, COLOUR.transpose(1, 2, 0)):
        np.save("x.npy", array)
        np.testing.assert_array_equal(measured("x.npy")[0], COLOUR[None])
    scipy.io.savemat("coils.mat", {"data": (MAPS * X)[:2].transpose(1, 2, 0)})
    run("measure coils.mat --model natural --sensing fourier --mask seen.png --out y.npy")
    np.testing.assert_allclose(np.load("y.npy"), np.fft.fft2(MAPS * X, norm="ortho")[:2, SEEN])


def test_measure_simulates_gain_offset_and_photons():
    np.save("flat.npy", np.full((100, 100), 0.5))
    line = "measure flat.npy --model natural --factor 1 --gain 4 --offset -3 --noise-seed 0 --out y.npy"
    run(line)
    np.testing.assert_allclose(np.load("y.npy"), -1)
    run(f"{line} --noise poisson --poisson-factor 0.1 --noise-std 0.3")
    np.testing.assert_allclose([np.load("y.npy").mean(), np.load("y.npy").var()], [-1, 0.29], atol=0.02)


def test_options_reach_the_request(made):
    options = "--effort best --gain auto --offset 2 --noise poisson --poisson-factor 3 --block 4x6"
    np.save("y.npy", np.ones(32))
    run(f"reconstruct --shape 1 16 24 y.npy --model natural --matrix-seed 1 {options} --out x.npy")
    request = made[0][0]
    assert (request.effort, request.gain, request.offset, request.poisson_factor) == ("best", "auto", 2, 3)
    assert (request.shape, request.noise, request.sensing.block) == ((1, 16, 24), "poisson", (4, 6))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x.png --matrix-seed 1", "[-m]"),
        ("x.png --matrix-seed 1 -m 50 --block 8", "[--block]"),
        ("x.png --matrix-seed 1 -m 50 --block eight", "--block: give whole numbers"),
        ("x.png --matrix-seed 1 -m 50 --ratio 0.1", "--ratio"),
        ("x.png --matrix-seed 1 -m 50 --gain auto", "needs a number [--gain]"),
        ("x.png --matrix-seed 1 -m 50 --noise poisson --poisson-factor 1", "never negative"),
        ("x.png --matrix-seed 1 -m 50 --set sensing.rng=other", "[--set sensing.rng=...]"),
        ("x.png --matrix-seed 1 -m 50 --mask seen.png --sensing gaussian", "--mask"),
        ("x.png --factor 5", "[--factor]"),
        ("x.png --sensing convolution", "--kernel"),
        ("x.png kernel.npy --factor 1", "--shape"),
    ],
)
def test_a_message_names_the_option(line, cause):
    np.save("kernel.npy", KERNEL)
    refused(line, cause, "measure")
    assert not Path("out.npy").exists()
