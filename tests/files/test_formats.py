"""Whatever form an array is saved in, it reads back equal or is refused."""

import json

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile

from genrecon.files.arrays import read_array
from genrecon.files.measurements import Expected, flattened, read_measurements
from genrecon.files.operators import USUAL_NAMES, as_matrix
from genrecon.files.source import Source
from genrecon.schema.base import InputError

Y = [0.31, -1.2, 0.07, 1500.5]
CLASSES = {"b": "logical", "f": "double", "c": "double", "i": "int64"}


def save_v73(path, variables):
    """In the layout of MATLAB's save -v7.3."""

    def put(group, name, value):
        if isinstance(value, dict):
            node = group.create_group(name)
            for field, child in value.items():
                put(node, field, child)
        elif isinstance(value, list):
            cells = [
                put(group.file.require_group("#refs#"), f"{name}{k}", cell).ref
                for k, cell in enumerate(value)
            ]
            node = group.create_dataset(name, data=[cells], dtype=h5py.ref_dtype)
        elif isinstance(value, str):
            node = group.create_dataset(name, data=np.array([[ord(sign)] for sign in value], np.uint16))
            node.attrs["MATLAB_class"] = np.bytes_("char")
        elif scipy.sparse.issparse(value):
            node, columns = group.create_group(name), value.tocsc()
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            node["data"], node["ir"], node["jc"] = (
                columns.data,
                columns.indices.astype("u8"),
                columns.indptr.astype("u8"),
            )
        else:
            data = np.atleast_2d(value).T
            kind = data.dtype.kind
            data = np.rec.fromarrays([data.real, data.imag], names="real,imag") if kind == "c" else data
            node = group.create_dataset(name, data=data.astype(np.uint8) if kind == "b" else data)
            node.attrs["MATLAB_class"] = np.bytes_(CLASSES[kind])
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["entry/run/signal"], file["entry/title"], file["gain"] = array, "a run", 2.0


def cell(array):
    held = np.empty(1, object)
    held[0] = array
    return held


WRITERS = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, a: np.save(path, np.asfortranarray(a).astype(a.dtype.newbyteorder(">"))),
    "packed.npz": lambda path, a: np.savez_compressed(path, signal=a, notes=np.array({"gain": 2})),
    "v5.mat": lambda path, a: scipy.io.savemat(path, {"signal": a, "gain": 2.0, "who": "me"}),
    "struct.MAT": lambda path, a: scipy.io.savemat(
        path, {"s": {"run": {"signal": a}, "who": "me"}}, appendmat=False, do_compression=True
    ),
    "cell.mat": lambda path, a: scipy.io.savemat(path, {"runs": cell(a)}),
    "v73.mat": lambda path, a: save_v73(path, {"signal": a, "who": "me", "gain": 2.0}),
    "struct73.mat": lambda path, a: save_v73(path, {"s": {"runs": [a], "who": "me"}}),
    "tree.h5": save_hdf5,
}
MATRIX_WRITERS = {
    "v4.mat": lambda path, a: scipy.io.savemat(path, {"A": a * 1.0}, format="4"),
    "sparse.mat": lambda path, a: scipy.io.savemat(path, {"s": {"A": scipy.sparse.csc_array(a)}}),
    "sparse73.mat": lambda path, a: save_v73(path, {"A": scipy.sparse.csc_array(a)}),
    "csr.npz": lambda path, a: scipy.sparse.save_npz(path, scipy.sparse.csr_matrix(a)),
    "coo.npz": lambda path, a: scipy.sparse.save_npz(path, scipy.sparse.coo_array(a)),
    "sparse.mtx": lambda path, a: scipy.io.mmwrite(path, scipy.sparse.coo_array(a * 1)),
    "dense.mtx": lambda path, a: scipy.io.mmwrite(path, a * 1),
    "nested.json": lambda path, a: path.write_text(
        json.dumps({"rig": {"A": a.tolist(), "gain": 2}}), "utf-16"
    ),
    "float.tif": lambda path, a: tifffile.imwrite(path, a * 1.0, photometric="minisblack"),
    "plain.csv": lambda path, a: np.savetxt(path, a, delimiter=","),
}


def random_array(rng, shape, kinds):
    values = rng.standard_normal(shape) * 10.0 ** rng.randint(-6, 6)
    other = {"f": values, "b": values > 0, "i": rng.randint(-9, 999, shape), "c": values + 1j * values[::-1]}
    return other[rng.choice(list(kinds))]


@pytest.mark.parametrize("name", WRITERS)
def test_a_binary_file_reads_back_equal(tmp_path, name):
    rng = np.random.RandomState(0)
    for _ in range(12):
        array = random_array(rng, rng.randint(2, 6, rng.randint(1, 5)), "fbic")
        WRITERS[name](tmp_path / name, array)
        found = read_array(Source(tmp_path / name)).array
        np.testing.assert_array_equal(found.squeeze(), array)
        assert found.dtype.kind == array.dtype.kind


@pytest.mark.parametrize("name", WRITERS | MATRIX_WRITERS)
def test_a_matrix_reads_back_equal_either_way_round(tmp_path, name):
    rng = np.random.RandomState(1)
    for turn in range(6):
        matrix = random_array(rng, (rng.randint(2, 30), 35), "fbi") * (rng.rand(35) < 0.8)
        (WRITERS | MATRIX_WRITERS)[name](tmp_path / name, matrix.T if turn % 2 else matrix)
        found = as_matrix(read_array(Source(tmp_path / name), USUAL_NAMES["id"]), [(1, 5, 7)])
        np.testing.assert_array_equal(found.array, matrix)
        assert scipy.sparse.issparse(found.values) == name.startswith(("sparse", "csr", "coo"))


def random_text(rng, y):
    """y as some logger or spreadsheet would write it."""
    decimal, delimiter = [(".", ","), (".", ";"), (",", ";"), (".", "\t"), (",", "\t"), (".", " ")][
        rng.randint(6)
    ]
    form = "{:.3f}" if y.dtype.kind == "f" else rng.choice(["{}", "{:_}"] if delimiter in ";\t" else ["{}"])
    marks = str.maketrans({".": decimal, "_": rng.choice([",."[decimal == ","], "\xa0"])})
    table = y.T if len(y) == 1 or rng.rand() < 0.5 else y
    rows = [[form.format(value).translate(marks) for value in row] for row in table.tolist()]
    leading = (
        [None, None, "{0}", "{1}", "{2:.2f}", "12:00:{0:02}", "row{0}"][rng.randint(7)]
        if len(rows) > 3
        else None
    )
    if leading:
        rows = [[leading.format(k, k + 1, 0.05 * k).translate(marks), *row] for k, row in enumerate(rows)]
    width = len(rows[0])
    heads = [[], [], [[f"I{k}_µA" for k in range(width)]], [list(map(str, range(width)))], [[str(len(rows))]]]
    text = [delimiter.join(row) for row in heads[rng.randint(4 + (width == 1))] + rows]
    text = ["Bench A, left arm"] * (rng.rand() < 0.2) + text
    return rng.choice(["\n", "\r\n"]).join(text).encode(rng.choice(["utf-8-sig", "utf-16", "cp1252"]))


def test_any_text_reads_back_equal_or_is_refused(tmp_path):
    rng, read = np.random.RandomState(2), 0
    for _ in range(600):
        shape = (rng.choice([1, 1, 2, 5]), rng.randint(16, 30))
        y = [rng.randint(0, 20_000, shape), rng.randn(*shape).round(3), (50 + rng.randn(*shape)).round(3)][
            rng.randint(3)
        ]
        text, m = random_text(rng, y), shape[1] if rng.rand() < 0.5 else None
        try:
            found = flattened(read_measurements(Source(tmp_path / "y.csv", content=text)), Expected(m))
        except InputError:
            continue
        np.testing.assert_array_equal(found.array, y, repr(text))
        read += 1
    assert read > 300


def test_a_stack_of_patterns_may_have_its_axes_in_any_usual_order(tmp_path):
    patterns = np.random.RandomState(3).rand(7, 3, 4, 5)
    for order in [(0, 1, 2, 3), (0, 2, 3, 1), (2, 3, 1, 0)]:
        for stack in (patterns, patterns[:, :1]):
            np.save(tmp_path / "A.npy", stack.transpose(order))
            found = as_matrix(read_array(Source(tmp_path / "A.npy")), [stack.shape[1:]])
            np.testing.assert_array_equal(found.array, stack.reshape(7, -1))
    for stack, shape, cause in [
        (patterns[:, 0], (1, 5, 4), "m × 20"),
        (patterns[:4, 0, :, :4], (1, 4, 4), "axes may be"),
    ]:
        np.save(tmp_path / "A.npy", stack)
        with pytest.raises(InputError, match=cause):
            as_matrix(read_array(Source(tmp_path / "A.npy")), [shape])


def test_a_field_is_found_by_its_usual_name_or_named(tmp_path):
    rig = {"data": {"A": np.eye(4), "y": np.array(Y)}, "dark": {"level": np.ones(4)}}
    scipy.io.savemat(tmp_path / "v5.mat", rig)
    save_v73(tmp_path / "v73.mat", rig)
    for path in tmp_path.iterdir():
        assert read_measurements(Source(path)).array.tolist() == [Y]
        for name in ("dark.level", "/dark/level", "level"):
            assert read_measurements(Source(path, name)).array.tolist() == [[1] * 4]
        with pytest.raises(InputError, match=r"\.mat: the file holds .*'dark.level'.*--variable NAME"):
            read_array(Source(path))


@pytest.mark.parametrize("suffix", ["npy", "npz", "mat", "h5", "mtx", "tif", "png", "json", "csv"])
def test_damaged_and_missing_files_are_named(tmp_path, suffix):
    path = tmp_path / f"y.{suffix}"
    for content in (
        None,
        b"",
        b"\xff\x00 not that at all",
        b"II*\0\x08\0\0\0",
        b"MATLAB 7.3".ljust(124) + b"\0\2IM",
    ):
        if content is not None:
            path.write_bytes(content)
        with pytest.raises(InputError, match=f"y.{suffix}: "):
            read_measurements(Source(path))


@pytest.mark.parametrize("text", ["[1, null]", '["1", "2"]', "[[1, 2], [3]]", "[1, NaN]", "[]", "3", "{}"])
def test_json_must_hold_numbers(tmp_path, text):
    with pytest.raises(InputError):
        read_measurements(Source(tmp_path / "y.json", content=text.encode()))
