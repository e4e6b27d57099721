"""Arrays as the bytes of a file, with their full precision."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from genrecon.schema.arrays import Array


def write_tiff(images: Array) -> bytes:
    """[N, C, H, W] as 32-bit floats: a page for each image, or for each channel unless there are 3."""
    import tifffile

    colour, buffer = images.shape[1] == 3, io.BytesIO()
    pages = images.transpose(0, 2, 3, 1) if colour else images.reshape(-1, *images.shape[2:])
    pages = pages[0] if len(pages) == 1 else pages
    tifffile.imwrite(buffer, pages.astype(np.float32), photometric="rgb" if colour else "minisblack")
    return buffer.getvalue()


def write_mat(arrays: Mapping[str, Any]) -> bytes:
    from scipy.io import savemat

    buffer = io.BytesIO()
    savemat(buffer, arrays)
    return buffer.getvalue()
