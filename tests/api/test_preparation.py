"""The routes behind the page, and the work that they hand to a child process."""

import asyncio
import base64
import io
import os
import time
from functools import partial

import h5py
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from genrecon.api.child import in_child
from genrecon.api.preparation import File, Preparation, linear_estimates, prepare
from genrecon.cli.demo_pictures import draw_digits, photograph
from genrecon.files.pictures import read_picture, write_png
from genrecon.operators import array_id, build
from genrecon.operators.least_squares import least_squares
from genrecon.priors.registry import Registry
from genrecon.schema.arrays import read_upload, write_npy
from genrecon.schema.base import InputError
from genrecon.schema.limits import Limits
from genrecon.schema.request import Request
from genrecon.schema.sensing import Fourier, Gaussian
from tests.service_parts import refused

FACE = photograph()[:, 90:131, 100:150]
PICTURE = File(name="face.png", content=write_png(FACE[None]))


def prepared(sensing, model="natural", **rest):
    manifest = Registry([]).manifest(model)
    asked = Preparation(request={"model": model, "sensing": sensing}, **rest)
    found, files = prepare(asked, manifest, Limits())
    request = Request.model_validate(found.request).resolved(manifest)
    return request, list(map(read_upload, files)), [read_picture(each.png) for each in found.truth]


@pytest.mark.parametrize(
    ("sensing", "rest", "shape"),
    [
        ({"kind": "gaussian", "seed": 1, "block": 8}, {"ratio": 4}, (3, 41, 50)),
        ({"kind": "bernoulli", "seed": 1}, {"m": 1500, "longest_side": 20, "grey": True}, (1, 16, 20)),
        ({"kind": "hadamard", "split": True}, {"m": 2 * 3 * 64 * 64}, (3, 41, 50)),
        ({"kind": "mask", "seed": 1}, {"ratio": 1}, (3, 41, 50)),
        ({"kind": "downsample", "factor": 2}, {}, (3, 40, 50)),
        ({"kind": "convolution"}, {"blur": 0.6}, (3, 41, 50)),
        ({"kind": "fourier"}, {"ratio": 1}, (1, 41, 50)),
        ({"kind": "radon", "angles": 90}, {}, (3, 41, 50)),
        (
            {"kind": "matrix", "block": 2},
            {"arrays": {"id": File(name="A.npy", content=write_npy(np.eye(4) + 0.2))}},
            (3, 41, 50),
        ),
    ],
    ids=lambda value: value.get("kind", "") if isinstance(value, dict) else "",
)
def test_least_squares_finds_a_picture_that_was_measured_amply(sensing, rest, shape):
    request, uploads, [truth] = prepared(sensing, picture=PICTURE, **rest)
    assert truth.shape == request.shape == shape
    [estimate] = linear_estimates(request, uploads)
    assert ((read_picture(estimate.png) - truth) ** 2).mean() < 0.12 * truth.var()


def test_least_squares_is_the_ridge_regression_around_a_uniform_image():
    operator = build(Gaussian(seed=3), (1, 6, 6), 20)
    A, y = operator.matrix(), np.random.default_rng(0).standard_normal(20)
    level = np.linalg.lstsq(A.sum(axis=1, keepdims=True), y)[0]
    expected = level + np.linalg.pinv(A) @ (y - level * A.sum(axis=1))
    np.testing.assert_allclose(least_squares(operator, y[None]).ravel(), expected, atol=0.02)


def test_least_squares_is_black_where_no_coil_sees():
    mask, maps = np.ones((8, 8), bool), np.pad(np.ones((1, 4, 4)), [(0, 0), (2, 2), (2, 2)])
    operator = build(Fourier(mask=array_id(mask), coils=array_id(maps)), (1, 8, 8), None, mask, maps)
    np.testing.assert_allclose(least_squares(operator, operator.measure(maps[None]))[0], maps, atol=0.01)


def test_the_built_in_blur_is_scipys():
    request, _, _ = prepared({"kind": "convolution"}, picture=PICTURE, blur=2)
    expected = gaussian_filter(FACE, (0, 2, 2), truncate=3)
    np.testing.assert_allclose(request.measurements.reshape(FACE.shape), expected, atol=1e-5)


def test_a_dark_digit_in_a_corner_is_framed_as_the_light_one():
    digit = draw_digits()[2].repeat(4, axis=1).repeat(4, axis=2)
    paper = 0.9 - 0.7 * np.pad(digit, [(0, 0), (0, 150), (200, 0)])
    frame = partial(prepared, {"kind": "gaussian", "seed": 1}, "mnist-vae", m=9, as_digit=True)
    light, dark = (
        frame(picture=File(name="2.png", content=write_png(x[None])))[2][0] for x in (digit, paper)
    )
    np.testing.assert_allclose(dark, light, atol=0.05)
    assert np.count_nonzero(light.max(axis=(0, 2)) > 0.2) in (20, 21)
    with pytest.raises(InputError, match="blank"):
        frame(picture=File(name="2.png", content=write_png(0 * digit[None])))


@pytest.mark.parametrize("way", ["storage", "link", "virtual", "name", "field"])
def test_an_upload_cannot_read_the_servers_files(way, tmp_path):
    raw, held, upload = tmp_path / "raw", tmp_path / "held.h5", io.BytesIO()
    np.arange(9.0).tofile(raw)
    with h5py.File(held, "w") as file:
        file["y"], file["A"] = np.arange(9.0), np.ones((9, 784))
    with h5py.File(upload, "w") as file:
        if way == "storage":
            file.create_dataset("y", (9,), float, external=[(str(raw), 0, 72)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((9,), float)
            layout[:] = h5py.VirtualSource(str(held), "y", (9,))
            file.create_virtual_dataset("y", layout)
        else:
            file["y"] = h5py.ExternalLink(str(held), "y") if way == "link" else np.arange(9.0)
    sensing, cause = {
        "name": ({"kind": "matrix"}, "needs this file"),
        "field": ({"kind": "matrix", "id": str(held)}, "id: String should match"),
    }.get(way, ({"kind": "gaussian", "seed": 1}, "other files"))
    with pytest.raises(InputError, match=cause):
        prepared(sensing, "mnist-vae", measurements=File(name=str(held), content=upload.getvalue()))


def test_a_child_is_bounded_and_ends_with_its_caller(monkeypatch):
    async def run():
        assert await in_child(partial(os.getenv, "GENRECON_API_KEYS")) is None
        with pytest.raises(InputError, match="GiB of memory"):
            await in_child(partial(bytearray, 5 * 2**30))
        with pytest.raises(InputError, match="could not make sense"):
            await in_child(partial(os._exit, 1))
        monkeypatch.setattr("genrecon.api.child.MOST_SECONDS", 0.2)
        with pytest.raises(InputError, match="seconds"):
            # The call returns only once the child has gone.
            await in_child(partial(time.sleep, 3600))

    monkeypatch.setenv("GENRECON_API_KEYS", "secret")
    asyncio.run(run())


@pytest.mark.parametrize(
    ("sensing", "rest", "cause"),
    [
        (None, {}, "a model and a sensing"),
        ({"kind": "gaussian", "seed": 1}, {"picture": None}, "either"),
        ({"kind": "gaussian", "seed": 1, "rng": "torch-cpu"}, {"m": 9}, "torch"),
        ({"kind": "gaussian", "seed": 1}, {"m": 10**6}, "max_matrix_entries"),
    ],
)
def test_what_the_route_refuses(http, sensing, rest, cause):
    picture = {"name": "face.png", "content": base64.b64encode(PICTURE.content).decode()}
    body = {"request": {"model": "natural", "sensing": sensing}, "picture": picture, **rest}
    refused(http.post("/prepare", json=body), 422, cause)
