import base64

import numpy as np
import pytest

from genrecon.schema.arrays import as_measurements, read_npy, write_npy
from genrecon.schema.base import InputError
from genrecon.schema.manifest import Manifest
from genrecon.schema.request import Request


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f8", "u1", "<i8"])
@pytest.mark.parametrize("order", "CF")
def test_every_form_gives_the_same_measurements(dtype, order):
    array = np.array(np.arange(6).reshape(2, 3), dtype, order=order)
    for form in (array, array.tolist(), {"npy": base64.b64encode(write_npy(array)).decode()}):
        np.testing.assert_array_equal(as_measurements(form), [[0, 1, 2], [3, 4, 5]])


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([[1.0], [2.0]], "column"),
        ([[1.0, 2.0], [3.0]], "vector 1 has 1"),
        ([1.0, "2"], "real number"),
        ([1.0, True], "real number"),
        ([1.0, 10**400], "real number"),
        ([1.0, 1e39], r"\[0, 1\]"),
        ([float("nan")], "finite"),
        ([], "shape"),
        ({"npy": "?"}, "base64"),
    ],
)
def test_bad_measurements_name_the_cause(value, words):
    with pytest.raises(InputError, match=words):
        as_measurements(value)


def test_a_damaged_npy_is_read_or_refused_but_never_crashes():
    whole, random, refused = write_npy(np.ones((3, 4))), np.random.RandomState(0), 0
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[random.randint(128)] = random.randint(256)
        try:
            assert read_npy(bytes(damaged)).size == 12
        except InputError:
            refused += 1
    assert refused > 250


def test_only_the_fourier_operator_takes_complex_measurements():
    manifest = Manifest(name="plain", denoiser={"width": 4, "channels": 1})
    request = Request(
        model="plain", shape=(1, 8, 8), sensing={"kind": "mask", "seed": 0}, measurements=np.ones(3, complex)
    )
    with pytest.raises(InputError, match="imaginary"):
        request.resolved(manifest).check(manifest)
