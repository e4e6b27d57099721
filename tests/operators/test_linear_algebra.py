"""One suite for every kind of operator: the adjoint, `solve`, torch against NumPy, and outside references."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
import torch

from genrecon.client.sensor import describe
from genrecon.operators import Operator, array_id, build, cancelling
from genrecon.schema.arrays import read_upload, write_upload
from genrecon.schema.base import InputError

RANDOM = np.random.RandomState(0)
GREY, COLOUR = (1, 13, 18), (3, 8, 16)
SAMPLED = RANDOM.rand(13, 18) < 0.4
MAPS = RANDOM.randn(3, 13, 18) + 1j * RANDOM.randn(3, 13, 18)
KERNEL, EVEN = RANDOM.rand(4, 5), np.outer([1.0, 3, 1], [1, 2, 4, 2, 1])
KINDS = {
    "gaussian": ({"kind": "gaussian", "seed": 0}, GREY, 40),
    "gaussian blocks": ({"kind": "gaussian", "seed": 0, "block": [5, 4]}, GREY, 15 * 7),
    "0/1 blocks": ({"kind": "bernoulli", "seed": 0, "values": "binary", "block": 6}, COLOUR, 18 * 5),
    "hadamard": ({"kind": "hadamard", "order": "cake-cutting"}, COLOUR, 90),
    "padded hadamard": ({"kind": "hadamard"}, GREY, 100),
    "split hadamard blocks": ({"kind": "hadamard", "block": 8, "split": True}, GREY, 6 * 20),
    "mask with repeats": ({"kind": "mask", "indices": [3, 9, 3, 70]}, GREY, None),
    "downsample": ({"kind": "downsample", "factor": 4}, COLOUR, None),
    "tall matrix": ({"kind": "matrix", "id": RANDOM.randn(300, 234)}, GREY, None),
    "colour blocks": ({"kind": "matrix", "id": RANDOM.randn(9, 75), "block": 5}, COLOUR, None),
    "sparse": (
        {"kind": "matrix", "id": scipy.sparse.random_array((50, 234), density=0.1, rng=0)},
        GREY,
        None,
    ),
    "fourier": ({"kind": "fourier", "mask": SAMPLED}, GREY, None),
    "real fourier": ({"kind": "fourier", "mask": SAMPLED, "image": "real", "centered": True}, GREY, None),
    "coils": ({"kind": "fourier", "mask": SAMPLED, "coils": MAPS, "centered": True}, GREY, None),
    "radon": ({"kind": "radon", "angles": [0, 30, 77.5, 135], "bins": 15, "centre": 6.3}, COLOUR, None),
    "even blur": ({"kind": "convolution", "kernel": EVEN}, COLOUR, None),
    **{
        f"{rule} blur by {stride}": (
            {"kind": "convolution", "kernel": KERNEL, "boundary": rule, "stride": stride},
            COLOUR,
            None,
        )
        for rule in ("reflect", "zeros", "circular")
        for stride in (1, 2, 3)
    },
}


def made(sensing, shape, m=None, **rest):
    spec, arrays = describe(sensing)
    return build(spec, shape, m, *arrays, **rest)


@pytest.mark.parametrize("kind", KINDS)
def test_the_adjoint_and_solve_are_those_of_the_matrix_in_both_libraries(kind):
    operator, random = made(*KINDS[kind]), np.random.RandomState(1)
    n, m = int(np.prod(operator.shape)), operator.m
    matrix = operator.forward(np.eye(n)).T
    x, y = random.randn(2, n), random.randn(2, m)
    np.testing.assert_allclose(operator.adjoint(y), y @ matrix, atol=1e-12)
    assert 0.2 < np.linalg.norm(matrix, 2) < 10
    on_torch = operator.to(torch.device("cpu"))
    for ridge in (np.array([[0.02], [3.0]]), 0.02 + random.rand(2, m)):
        wanted = [
            start + matrix.T @ np.linalg.solve(matrix @ matrix.T + np.eye(m) * each, given - matrix @ start)
            for start, given, each in zip(x, y, ridge, strict=True)
        ]
        np.testing.assert_allclose(operator.solve(y, x, ridge, 100), wanted, atol=1e-4)
        found = on_torch.solve(*(torch.tensor(array).float() for array in (y, x, ridge)), 100)
        np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_each_devices_way_to_the_radon_transform_gives_numpys(monkeypatch):
    monkeypatch.setattr(cancelling, "PIECE", 20)
    random, cpu = np.random.RandomState(2), torch.device("cpu")
    for height, width, views, bins in [
        (1, 1, 1, 1),
        (260, 135, 9, 300),
        (140, 270, 9, 20),
        *random.randint(1, 40, (20, 4)).tolist(),
    ]:
        angles = [90.0, *random.uniform(-400, 400, views - 1)]
        sensing = {"kind": "radon", "angles": angles, "bins": bins, "centre": random.uniform(0, bins - 1)}
        operator = made(sensing, (3, height, width))
        x, y = random.randn(2, 3 * height * width), random.randn(2, operator.m)
        computed, atol = Operator.to(operator, cpu), 1e-6 * (height + width)
        for placed in (operator.to(cpu), computed, replace(computed, held=operator._sparse().to(cpu))):
            np.testing.assert_allclose(
                placed.forward(torch.tensor(x).float()), operator.forward(x), atol=atol
            )
            np.testing.assert_allclose(
                placed.adjoint(torch.tensor(y).float()), operator.adjoint(y), atol=atol
            )


def test_blocks_run_over_channel_row_column_and_measurement():
    x, matrix = RANDOM.rand(*COLOUR), RANDOM.randn(4, 15)
    padded = np.pad(x, ((0, 0), (0, 1), (0, 4)))
    corners = [(c, i, j) for c in range(3) for i in range(0, 9, 3) for j in range(0, 20, 5)]
    for layout, order in (("chw", "C"), ("column-major", "F")):
        wanted = [matrix @ padded[c, i : i + 3, j : j + 5].ravel(order) for c, i, j in corners]
        operator = made({"kind": "matrix", "id": matrix, "block": [3, 5], "layout": layout}, COLOUR)
        np.testing.assert_allclose(operator.measure(x), np.ravel(wanted))


@pytest.mark.parametrize("sensing", [{"kind": "gaussian", "seed": 2}, {"kind": "hadamard", "split": True}])
def test_each_block_is_measured_as_an_image_of_its_size(sensing):
    x = RANDOM.rand(1, 6, 12)
    wanted = made(sensing, (1, 6, 6), 10).measure(np.stack([x[:, :, :6], x[:, :, 6:]]))
    np.testing.assert_allclose(made({**sensing, "block": 6}, x.shape, 20).measure(x), wanted.ravel())


@pytest.mark.parametrize(
    ("rule", "mode"), [("reflect", "reflect"), ("zeros", "constant"), ("circular", "wrap")]
)
@pytest.mark.parametrize("kernel", [KERNEL, RANDOM.rand(13, 18)])
def test_convolution_is_scipys(rule, mode, kernel):
    x = RANDOM.rand(13, 18)
    y = made({"kind": "convolution", "kernel": kernel, "boundary": rule, "stride": 2}, GREY).measure(x)
    np.testing.assert_allclose(y, scipy.ndimage.convolve(x, kernel, mode=mode)[::2, ::2].ravel())


def test_fourier_is_numpys():
    x = RANDOM.rand(13, 18) * np.exp(1j * RANDOM.rand(13, 18))
    np.testing.assert_allclose(made(*KINDS["fourier"]).measure(x), np.fft.fft2(x, norm="ortho")[SAMPLED])
    centred = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(MAPS * x, (1, 2)), norm="ortho"), (1, 2))
    np.testing.assert_allclose(made(*KINDS["coils"]).measure(x), centred[:, SAMPLED].ravel())


def test_radon_gives_an_ellipses_line_integrals():
    row, column = np.mgrid[:256, :384] / 4 - np.array([255, 383])[:, None, None] / 8
    x = (np.hypot((row - 6) / 14, (column + 9) / 25) < 1).reshape(64, 4, 96, 4).mean((1, 3))
    angles = np.array([0, 20, 90, 160.0])
    y = made({"kind": "radon", "angles": angles, "bins": 101, "centre": 48.5}, (1, 64, 96)).measure(x)
    cos, sin = np.cos(np.radians(angles))[:, None], np.sin(np.radians(angles))[:, None]
    reach, place = np.hypot(25 * cos, 14 * sin), np.arange(101) - 48.5 - (-9 * cos - 6 * sin)
    chords = 2 * 14 * 25 / reach**2 * np.sqrt((reach**2 - place**2).clip(min=0))
    assert np.linalg.norm(y - chords.ravel()) < 0.015 * np.linalg.norm(chords)


def test_cake_cutting_orders_patterns_by_their_pieces():
    patterns = made({"kind": "hadamard", "order": "cake-cutting"}, (1, 8, 16), 128).patterns()[:, 0]
    pieces = [sum(scipy.ndimage.label(sign * pattern > 0)[1] for sign in (1, -1)) for pattern in patterns]
    assert pieces == sorted(pieces) and len(np.unique(patterns, axis=0)) == 128


@pytest.mark.parametrize("centered", [False, True])
def test_coil_sensitivities_are_found_from_the_middle_of_k_space(centered):
    row, column = np.mgrid[-1:1:64j, -1:1:48j]
    x = (np.hypot(row, column) < 0.6) * (1 + 0.3 * np.sin(9 * row))
    maps = np.stack([np.exp(a * row + b * column + 1j * b * row) for a in (-1, 1) for b in (-1, 1)])
    maps /= np.linalg.norm(maps, axis=0)
    sampled = np.tile((abs(np.arange(48) - 24) < 10) | (np.arange(48) % 2 == 0), (64, 1))
    sensing = {
        "kind": "fourier",
        "mask": sampled if centered else np.fft.ifftshift(sampled),
        "centered": centered,
    }
    y = made({**sensing, "coils": maps}, (1, 64, 48)).measure(x)
    found = made({**sensing, "coils": "auto"}, (1, 64, 48), len(y), readings=y)
    assert (found.maps * found.scale * maps.conj()).sum(0).real[x > 0].min() > 0.99
    assert not found.support[0]


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_matrix", "coo_matrix", "lil_matrix", "coo_array"])
def test_each_of_scipys_sparse_classes_gives_the_same_operator(kind):
    sensing, *rest = KINDS["sparse"]
    usual, other = (
        made(sensing, *rest),
        made(sensing | {"id": getattr(scipy.sparse, kind)(sensing["id"])}, *rest),
    )
    problem = np.random.RandomState(0).randn(2, 50), np.zeros((2, 234)), np.ones((2, 1))
    np.testing.assert_allclose(other.solve(*problem), usual.solve(*problem))
    assert other.fingerprint() == usual.fingerprint()


def test_a_sparse_upload_keeps_its_id_and_a_damaged_one_is_refused():
    matrix = KINDS["sparse"][0]["id"]
    assert array_id(read_upload(write_upload(matrix))) == array_id(matrix)
    broken = matrix.tocsr()
    broken.indices[0] = 10**6
    with pytest.raises(InputError, match="save_npz"):
        read_upload(write_upload(broken))
