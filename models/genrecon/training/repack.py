"""Repacks a file in torch's format from before 1.6 as today's zip archive, without unpickling anything.

Many published generators are in that format, which recent versions of torch open only with
`weights_only=False`. Once repacked, they pass the same checks as any other checkpoint.
"""

import io
import pickletools
import zipfile
from typing import IO, Any

MAGIC = bytes.fromhex("80028a0a6cfc9c46f9206aa850192e")
_BYTES = {"Double": 8, "Float": 4, "Half": 2, "BFloat16": 2, "Long": 8, "Int": 4, "Short": 2}
_BYTES |= {"Char": 1, "Byte": 1, "Bool": 1}


def repack(content: bytes) -> io.BytesIO:
    """The old file is five pickles (three of header, the object, its storages' keys), then the storages."""
    file = io.BytesIO(content)
    for _ in range(3):
        _read_values(file)
    start = file.tell()
    values = _read_values(file)
    pieces, sizes = [], {}
    for index, (operation, _, _) in enumerate(values):
        if operation != "BINPERSID":
            continue
        # ("storage", type, key, device, length, None): the zip format has the same without the None.
        tag, kind, key, _, length, view, _ = values[index - 7 : index]
        if tag[1] != "storage" or view[0] != "NONE":
            raise ValueError("it holds whole modules or views of storages, not a plain state dict")
        sizes[key[1]] = length[1] * _BYTES[kind[1].removeprefix("torch ").removesuffix("Storage")]
        pieces.append(content[start : view[2]])
        start = view[2] + 1
    pieces.append(content[start : file.tell()])
    keys = [value for _, value, _ in _read_values(file) if isinstance(value, str)]

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("archive/data.pkl", b"".join(pieces))
        archive.writestr("archive/version", "3\n")
        for name in keys:
            file.seek(8, io.SEEK_CUR)  # the length again
            storage = file.read(sizes[name])
            if len(storage) != sizes[name]:
                raise ValueError("it is cut short")
            archive.writestr(f"archive/data/{name}", storage)
    packed.seek(0)
    return packed


def _read_values(file: IO[bytes]) -> list[tuple[str, Any, int]]:
    """One pickle's operations as (name, argument, offset), with references to its memo looked up."""
    values: list[tuple[str, Any, int]] = []
    memo = {}
    for operation, argument, offset in pickletools.genops(file):
        if operation.name.endswith("PUT"):
            memo[argument] = values[-1][1]
        else:
            value = memo[argument] if operation.name.endswith("GET") else argument
            values.append((operation.name, value, offset or 0))
    return values
