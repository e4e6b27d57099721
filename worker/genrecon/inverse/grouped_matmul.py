"""B x and Bᵀ c for a batch in which every row may have its own matrix, as one Triton kernel each.

A table gives each block of up to 16 rows the address and rank of its matrix. Nothing about the jobs is
baked into a launch, each block reads its matrix once, and ranks need no padding.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from genrecon.inverse.basis import Grouped, Segments, merged

BLOCK = 16
TILE = 64


def make_table(segments: Segments, reduced: bool) -> Tensor:
    """[rows, 3]: address, rank and length at the first row of each block, and zeros elsewhere."""
    entries = []
    for basis, count in merged(segments):
        matrix = basis.half_rows if reduced else basis.rows
        for row in range(count):
            entries.append(
                (matrix.data_ptr(), basis.rank, min(BLOCK, count - row)) if row % BLOCK == 0 else (0, 0, 0)
            )
    return torch.tensor(entries, dtype=torch.int64).to(matrix.device, non_blocking=True)


@triton.jit  # type: ignore[untyped-decorator]
def multiply(  # type: ignore[no-untyped-def]
    table,
    source,
    out,
    PIXELS: tl.constexpr,
    WIDTH: tl.constexpr,
    LIFT: tl.constexpr,
    HALF: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
):
    first = tl.program_id(0).to(tl.int64)
    count = tl.load(table + 3 * first + 2)
    rank = tl.load(table + 3 * first + 1).to(tl.int32)
    inner, outer = (rank, PIXELS) if LIFT else (PIXELS, rank)
    start = tl.program_id(1) * TILE
    if (count > 0) & (start < outer):
        matrix = tl.load(table + 3 * first).to(tl.pointer_type(tl.float16 if HALF else tl.float32))
        rows = first + tl.arange(0, BLOCK)
        live = (tl.arange(0, BLOCK) < count)[:, None]
        columns = start + tl.arange(0, TILE)
        total = tl.zeros((BLOCK, TILE), tl.float32)
        for offset in range(0, inner, TILE):
            k = offset + tl.arange(0, TILE)
            at = k[:, None] * PIXELS + columns[None, :] if LIFT else k[:, None] + columns[None, :] * PIXELS
            entries = tl.load(matrix + at, (k < inner)[:, None] & (columns < outer)[None, :], 0.0)
            values = tl.load(
                source + rows[:, None] * (WIDTH if LIFT else PIXELS) + k[None, :],
                live & (k < inner)[None, :],
                0.0,
            )
            total = tl.dot(values, entries.to(tl.float32), total, input_precision="tf32" if HALF else "ieee")
        tl.store(
            out + rows[:, None] * (PIXELS if LIFT else WIDTH) + columns[None, :],
            total,
            live & (columns < outer)[None, :],
        )


class Tabled:
    """Rows that the table leaves out give zeros."""

    def __init__(self, table: Tensor, pixels: int, width: int, reduced: bool) -> None:
        self.table, self.pixels, self.width, self.reduced = table, pixels, width, reduced

    def forward(self, images: Tensor) -> Tensor:
        return self._multiply(images, self.width, lift=False)

    def adjoint(self, coordinates: Tensor) -> Tensor:
        return self._multiply(coordinates, self.pixels, lift=True)

    def _multiply(self, source: Tensor, columns: int, lift: bool) -> Tensor:
        out = source.new_zeros(len(source), columns)
        launch = multiply[(len(source), triton.cdiv(columns, TILE))]
        launch(self.table, source.contiguous(), out, self.pixels, self.width, lift, self.reduced, BLOCK, TILE)
        return out


def check(tabled: Tabled, segments: Segments) -> None:
    """Raises unless the kernels, as compiled for this device, agree with plain matrix products."""
    rows, plain = sum(count for _, count in segments), Grouped(segments, tabled.width)
    index = torch.arange(len(tabled.table) * tabled.pixels, device=tabled.table.device)
    images = (index % 1009 * 0.7).sin().view(-1, tabled.pixels)
    got, wanted = tabled.adjoint(tabled.forward(images))[:rows], plain.adjoint(plain.forward(images[:rows]))
    if not (got - wanted).norm() <= (1e-2 if tabled.reduced else 1e-4) * images[:rows].norm():
        raise RuntimeError("the operator kernels disagree with the plain products")
