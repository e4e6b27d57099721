"""The conversions that docs/operators.md gives, against the libraries that they convert from."""

import numpy as np
import pytest
from skimage.transform import radon

from genrecon.operators import array_id, build
from tests.parts import spec_of


def blobs(side):
    down, across = np.mgrid[:side, :side] / side
    return sum(
        np.exp(-((down - a) ** 2 + (across - b) ** 2) / c)
        for a, b, c in ((0.4, 0.6, 0.01), (0.6, 0.35, 0.004))
    )


def test_radon_is_scikit_images():
    image, angles = blobs(65), np.arange(3, 180, 17.0)
    theirs = radon(image, angles, circle=False).T
    sensing = {"kind": "radon", "angles": angles.tolist(), "centre": theirs.shape[1] // 2}
    ours = build(spec_of(sensing), (1, 65, 65), theirs.size).measure(image)
    assert np.linalg.norm(ours - theirs.ravel()) < 0.02 * np.linalg.norm(theirs)


@pytest.mark.slow
@pytest.mark.parametrize("side", [32, 33])
def test_fourier_is_sigpys_sense_and_finds_its_coils(side):
    import sigpy.mri

    maps, image = sigpy.mri.birdcage_maps((4, side, side)), (0.2 + blobs(side)) * np.exp(0.5j)
    mask = (np.random.RandomState(0).rand(side, side) < 0.4) | (abs(np.arange(side) - side // 2) <= 8)[
        :, None
    ]
    theirs = sigpy.mri.linop.Sense(maps)(image)[:, mask].ravel()
    sensing = {"kind": "fourier", "mask": array_id(mask), "centered": True, "coils": array_id(maps)}
    np.testing.assert_allclose(
        build(spec_of(sensing), (1, side, side), None, mask, maps).measure(image), theirs, atol=1e-6
    )

    found = build(
        spec_of(sensing | {"coils": "auto"}), (1, side, side), len(theirs), mask, readings=theirs
    ).maps
    alignment = abs((found.conj() * maps).sum(0)) / np.linalg.norm(maps, axis=0)
    assert np.median(alignment) > 0.99
