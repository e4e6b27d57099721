"""Sets of images, for training and for measuring a model: folders, arrays, IDX files and torchvision."""

import gzip
import inspect
import logging
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from genrecon.files.arrays import read_array
from genrecon.files.containers import READERS
from genrecon.files.pictures import LUMA, SUFFIXES, read_pictures
from genrecon.files.source import Source as File
from genrecon.schema.base import InputError, Shape
from genrecon.schema.places import DEFAULT_DOWNLOADS

TORCHVISION = "torchvision:"
LARGEST_SIDE = 256
# The side that larger pictures are shrunk to when no size is given.
USUAL_SIDE = 64

Source = str | Path | NDArray[Any] | Tensor


def load_images(
    source: Source,
    *,
    size: tuple[int, int] | None = None,
    channels: int | None = None,
    pixel_range: tuple[float, float] | None = None,
    variable: str | None = None,
    limit: int | None = None,
    downloads: Path = DEFAULT_DOWNLOADS,
) -> Tensor:
    """[N, C, H, W] in [-1, 1] and half precision, cut to the centre and resized to `size`.

    With a `limit`, that many are taken at even intervals.
    """
    if size is not None and not 4 <= min(size) <= max(size) <= LARGEST_SIDE:
        raise InputError(f"the size must be from 4 to {LARGEST_SIDE} pixels a side")
    if isinstance(source, np.ndarray | Tensor):
        array = source.detach().cpu().numpy() if isinstance(source, Tensor) else source
    elif str(source).startswith(TORCHVISION):
        name = str(source).removeprefix(TORCHVISION)
        return _from_dataset(_dataset(name, downloads.expanduser()), size, channels, limit)
    else:
        path = Path(source).expanduser()
        if not path.exists():
            raise InputError(f"{path} does not exist; give a folder, an array file or {TORCHVISION}NAME")
        if files := _picture_files(path):
            return _from_pictures(files, size, channels, pixel_range, limit)
        array = _read_array(_training_file(path) if path.is_dir() else path, variable)
    array = _channels_first(array)
    low, high = _range(array, pixel_range)
    shape = _shape([array.shape[1:]], size, channels)
    rows = _spread(len(array), limit)
    images = torch.empty(len(rows), *shape, dtype=torch.float16)
    step = max(1, 2**22 // array[0].size)
    for start in range(0, len(rows), step):
        part = torch.from_numpy(array[rows[start : start + step]].astype(np.float32))
        images[start : start + step] = _conform((part - low) / (high - low), shape)
    return images


def load_pictures(
    source: Source,
    *,
    channels: int | None = None,
    pixel_range: tuple[float, float] | None = None,
    variable: str | None = None,
    limit: int | None = None,
) -> list[Tensor]:
    """Each image at its own size, as uint8 [C, H, W]. A folder's come in the order of their paths."""
    if isinstance(source, np.ndarray | Tensor):
        array = source.detach().cpu().numpy() if isinstance(source, Tensor) else source
    elif not (path := Path(source).expanduser()).exists():
        raise InputError(f"{path} does not exist; give a folder of pictures or an array file")
    elif files := _picture_files(path):
        return [(255 * page).round().byte() for page in _pages(files, None, channels, pixel_range, limit)][
            :limit
        ]
    else:
        array = _read_array(_training_file(path) if path.is_dir() else path, variable)
    array = _channels_first(array)
    (low, high), shape = _range(array, pixel_range), _shape([array.shape[1:]], array.shape[2:], channels)
    units = (
        (torch.tensor(array[[row]].astype(np.float32)) - low) / (high - low)
        for row in _spread(len(array), limit)
    )
    return [(127.5 * (_conform(unit, shape)[0] + 1)).round().byte() for unit in units]


def _spread(count: int, limit: int | None) -> list[int]:
    wanted = min(count, limit or count)
    return [index * count // wanted for index in range(wanted)]


def _shape(found: list[Any], size: tuple[int, int] | None, channels: int | None) -> Shape:
    """The shape to load at, from the shapes that the images have."""
    if size is None:
        sizes = {tuple(shape[1:]) for shape in found}
        height, width = min(sizes, key=min)
        if len(sizes) > 1:
            height = width = min(height, width)
        scale = min(1, USUAL_SIDE / max(height, width))
        size = (max(1, round(height * scale)), max(1, round(width * scale)))
    return (channels or max(shape[0] for shape in found), *size)


def _conform(unit: Tensor, shape: Shape) -> Tensor:
    """[N, c, h, w] in [0, 1] -> [N, *shape] in [-1, 1]."""
    channels, height, width = unit.shape[1:]
    if (channels, shape[0]) == (3, 1):
        unit = torch.einsum("nchw,c->nhw", unit, torch.tensor(LUMA))[:, None]
    elif channels not in (1, shape[0]):
        raise InputError(f"the images have {channels} channels, which cannot be made {shape[0]}")
    if (height, width) != shape[1:]:
        scale = min(height / shape[1], width / shape[2])
        rows, columns = max(1, round(shape[1] * scale)), max(1, round(shape[2] * scale))
        unit = unit.narrow(2, (height - rows) // 2, rows).narrow(3, (width - columns) // 2, columns)
        unit = interpolate(unit, shape[1:], mode="bicubic", antialias=True)
    return (2 * unit - 1).clamp(-1, 1).expand(-1, *shape)


def _pictures(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        # Hidden files include the `._name.jpg` that macOS leaves beside each picture.
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in SUFFIXES and not hidden and path.is_file():
            yield path


def _picture_files(path: Path) -> list[Path]:
    """Those of a folder in the order of their paths, or the one that `path` is."""
    return sorted(_pictures(path)) if path.is_dir() else [path] * (path.suffix.lower() in SUFFIXES)


def _pages(
    files: list[Path],
    size: tuple[int, int] | None,
    channels: int | None,
    pixel_range: tuple[float, float] | None,
    limit: int | None,
) -> Iterator[Tensor]:
    """Every page of the files as [C, H, W] in [0, 1], at its own size and colour where none is given."""
    notes = []
    for index in _spread(len(files), limit):
        with (file := File(files[index])).naming():
            pictures = read_pictures(file)
            pages = pictures.unit((channels or pictures.shape[0], *(size or pictures.shape[1:])), pixel_range)
        notes.append((pages.max(), pictures.dimness("--pixel-range")))
        yield from torch.tensor(
            pages[_spread(len(pages), limit and -(-limit // len(files)))], dtype=torch.float32
        )
    if pixel_range is None and (note := max(notes, key=lambda pair: pair[0])[1]):
        logging.getLogger(__name__).warning("note: in these pictures %s", note)


def _from_pictures(
    files: list[Path],
    size: tuple[int, int] | None,
    channels: int | None,
    pixel_range: tuple[float, float] | None,
    limit: int | None,
) -> Tensor:
    if size is None:
        sample = [read_pictures(File(files[index])).shape for index in _spread(len(files), limit)]
        size = _shape(sample, None, None)[1:]
    pages = [(2 * page - 1).half() for page in _pages(files, size, channels, pixel_range, limit)]
    return torch.stack(torch.broadcast_tensors(*(pages[index] for index in _spread(len(pages), limit))))


def _training_file(folder: Path) -> Path:
    """In a folder laid out as MNIST is, the training images."""
    found = sorted(folder.glob("train-images?idx3-ubyte*"))
    if not found:
        raise InputError(
            f"{folder} holds no pictures ({', '.join(sorted(SUFFIXES))}) and no IDX training set"
        )
    return found[0]


def _read_array(path: Path, variable: str | None) -> NDArray[Any]:
    if path.suffix.lower() in (".npy", *READERS):
        return read_array(File(path, variable), usual=("images", "x_train")).array
    if "ubyte" not in path.name and ".idx" not in path.name:
        raise InputError(f"{path} is not a set of images; give a folder, or a TIFF, array or IDX file")
    try:
        return _read_idx(path)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}); copy it again") from error


def _read_idx(path: Path) -> NDArray[Any]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if content[:3] != b"\0\0\x08" or content[3:4] not in (b"\x03", b"\x04"):
        raise InputError(f"{path} is not an IDX file of 8-bit images; labels are not needed")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
    if len(content) != 4 + 4 * len(shape) + math.prod(shape):
        raise InputError(f"{path} does not hold the {shape[0]} images that it announces; copy it again")
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def _channels_first(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "buif" or not array.size:
        raise InputError(f"the images must be real numbers, but are {array.dtype} of shape {array.shape}")
    if array.ndim == 4 and array.shape[2] in (1, 3) and min(array.shape[:2]) > 3:
        return array.transpose(3, 2, 0, 1)
    if array.ndim == 3 and min(array.shape[1:]) > 3:
        count, height, width = array.shape
        if height != width and (count == height or width > 4 * max(count, height)):
            raise InputError(
                f"shape {array.shape} may be N × H × W or, as in MATLAB, H × W × N; add the axis of channels,"
                " as in N × 1 × H × W or H × W × 1 × N"
            )
        return array[:, None]
    if array.ndim == 4 and array.shape[1] in (1, 3) and min(array.shape[2:]) > 3:
        return array
    if array.ndim == 4 and array.shape[3] in (1, 3) and min(array.shape[1:3]) > 3:
        return array.transpose(0, 3, 1, 2)
    raise InputError(
        f"the images have shape {array.shape}; give N × H × W, N × C × H × W, N × H × W × C or H × W × C × N,"
        " with 1 or 3 channels and at least 4 pixels a side"
    )


def _range(array: NDArray[Any], given: tuple[float, float] | None) -> tuple[float, float]:
    least, most = float(array.min()), float(array.max())
    if not math.isfinite(least + most):
        raise InputError("the images hold NaN or infinity; remove those images")
    seen = f"the images hold values from {least:g} to {most:g}"
    if given is not None:
        slack = 0.01 * (given[1] - given[0])
        if not (0 < slack < math.inf and given[0] - slack <= least and most <= given[1] + slack):
            raise InputError(f"{seen}, which the pixel range {given[0]:g} to {given[1]:g} does not hold")
        return given
    if least >= 0 and most <= 1:
        return 0, 1
    if -1 <= least < -0.5 and most <= 1:
        return -1, 1
    if array.dtype == np.uint8 or (least >= 0 and most == 255):
        return 0, 255
    raise InputError(f"{seen}; say what black and white are with --pixel-range LOW HIGH")


def _dataset(name: str, root: Path) -> Any:
    try:
        from torchvision import datasets
    except ImportError as error:
        raise InputError(
            f"{TORCHVISION}{name} needs torchvision; install it from the index that your torch came from"
        ) from error

    known: dict[str, Any] = {
        key.lower(): value for key, value in vars(datasets).items() if inspect.isclass(value)
    }
    if name.lower() not in known:
        raise InputError(f"torchvision has no data set {name!r}; try MNIST, FashionMNIST, CIFAR10 or SVHN")
    try:
        # Each of them defaults to its training split.
        return known[name.lower()](str(root), download=True)
    except (OSError, RuntimeError, TypeError, ValueError, ImportError) as error:
        raise InputError(
            f"cannot load {TORCHVISION}{name} from {root} ({error}); give its images as a folder"
        ) from error


def _from_dataset(
    dataset: Any, size: tuple[int, int] | None, channels: int | None, limit: int | None
) -> Tensor:
    from torchvision.transforms.functional import to_tensor

    def unit(index: int) -> Tensor:
        item = dataset[index]
        picture = item[0] if isinstance(item, tuple) else item
        if not isinstance(picture, Image.Image):
            raise InputError(f"{type(dataset).__name__} does not hold single pictures")
        return torch.as_tensor(to_tensor(picture if picture.mode == "L" else picture.convert("RGB")))

    shape = _shape([unit(index).shape for index in _spread(len(dataset), 32)], size, channels)
    rows = _spread(len(dataset), limit)
    images = torch.empty(len(rows), *shape, dtype=torch.float16)
    for place, index in enumerate(rows):
        images[place] = _conform(unit(index)[None], shape)[0]
    return images
