import re
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

from genrecon.schema.base import InputError
from tests.parts import operator_of

DOCUMENTED = {}
exec(
    re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/operators.md").read_text(), re.S)[1],
    DOCUMENTED,
)

SPECS = [
    {"kind": "gaussian", "seed": 3},
    {"kind": "gaussian", "seed": 3, "rng": "numpy-pcg64", "scale": 2.0},
    {"kind": "gaussian", "seed": 2**40, "rng": "torch-cpu"},
    {"kind": "gaussian", "seed": 3, "transposed": True, "scale": 1.0},
    {"kind": "bernoulli", "seed": 3},
    {"kind": "bernoulli", "seed": 3, "values": "binary"},
    {"kind": "mask", "seed": 3},
    {"kind": "mask", "indices": [5, 0, 5, 17]},
    {"kind": "downsample", "factor": 2},
    {"kind": "hadamard"},
    {"kind": "hadamard", "order": "natural", "scale": 3.0},
    {"kind": "hadamard", "order": "random", "seed": 3},
    {"kind": "hadamard", "indices": [7, 1, 30]},
    {"kind": "hadamard", "order": "walsh", "indices": [7, 1, 30], "split": True},
]


def size(spec):
    return None if "indices" in spec or "factor" in spec else 12


def documented(spec, m, shape):
    return DOCUMENTED[spec["kind"]](m, shape, **{key: value for key, value in spec.items() if key != "kind"})


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 6, 12)])
@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_each_kind_is_what_the_docs_say_in_every_layout(spec, shape):
    x, flatten = np.random.RandomState(0).rand(*shape), DOCUMENTED["flatten"]
    for layout in ("chw", "hwc", "column-major"):
        operator = operator_of({**spec, "layout": layout}, shape, size(spec))
        y = operator.measure(x)
        matrix = documented(spec, len(y), shape)
        if spec["kind"] == "downsample":
            wanted = flatten((matrix @ x.ravel()).reshape(shape[0], shape[1] // 2, -1), layout)
        elif spec["kind"] == "hadamard" and layout == "column-major":
            wanted = documented(spec, len(y), (shape[0], shape[2], shape[1])) @ flatten(x, layout)
        elif spec["kind"] == "hadamard" and layout == "hwc":
            wanted = (
                (matrix @ x.ravel()).reshape(shape[0], -1, 1 + spec.get("split", 0)).swapaxes(0, 1).ravel()
            )
        else:
            wanted = matrix @ flatten(x, layout)
        np.testing.assert_allclose(y, wanted, atol=1e-12)
        np.testing.assert_allclose((operator.patterns() * x).sum((1, 2, 3)), y, atol=1e-12)
        np.testing.assert_allclose(operator.to_real(y[None])[0][0], operator.matrix() @ x.ravel(), atol=1e-12)


def test_the_streams_never_change():
    shape = (3, 32, 32)
    golden = {
        "numpy": [1.6905257, -1.1990395],
        "numpy-pcg64": [0.0012302, 1.0663429],
        "torch-cpu": [-0.8201345, 1.4520346],
    }
    for rng, ends in golden.items():
        matrix = operator_of({"kind": "gaussian", "seed": 7, "rng": rng, "scale": 1.0}, shape, 922).matrix()
        np.testing.assert_allclose([matrix[0, 0], matrix[-1, -1]], ends, rtol=0, atol=1e-6)


def test_fingerprints_tell_operators_apart():
    prints = [operator_of(spec, (1, 8, 8), size(spec)).fingerprint() for spec in SPECS]
    assert len(set(prints)) == len(SPECS)
    assert prints[0] == operator_of(operator_of(SPECS[0], (1, 8, 8), 12).matrix(), (1, 8, 8)).fingerprint()


@pytest.mark.parametrize(
    ("sensing", "m", "words"),
    [
        ({"kind": "downsample", "factor": 3}, None, "does not divide"),
        ({"kind": "downsample", "factor": 2}, 5, "takes 16"),
        ({"kind": "mask", "indices": [64]}, 1, "from 0 to 63"),
        ({"kind": "mask", "seed": 0}, 65, "only 64"),
        ({"kind": "hadamard", "split": True}, 5, "multiple of 2"),
        ({"kind": "hadamard"}, 65, "there are 64"),
        ({"kind": "gaussian", "seed": 0}, None, "how many"),
        (np.ones((64, 5)), 5, "transpose"),
        (np.zeros((5, 64)), 5, "all zeros"),
        (np.full((5, 64), np.nan), 5, "finite"),
    ],
)
def test_a_mismatch_names_its_cause(sensing, m, words):
    with pytest.raises(InputError, match=words):
        operator_of(sensing, (1, 8, 8), m)


@pytest.mark.parametrize("sides", [(130, 70), (3, 256), (1, 2), (64, 65)])
def test_the_fast_walsh_transform_is_the_product_with_sylvesters_matrices(sides):
    rows, columns = (1 << (side - 1).bit_length() for side in sides)
    operator = operator_of({"kind": "hadamard", "order": "natural"}, (1, *sides), rows * columns)
    x = np.random.default_rng(0).normal(size=sides)
    wanted = scipy.linalg.hadamard(rows)[:, : sides[0]] @ x @ scipy.linalg.hadamard(columns)[: sides[1]]
    np.testing.assert_allclose(operator.measure(x), wanted.ravel() / (rows * columns) ** 0.5, atol=1e-12)
