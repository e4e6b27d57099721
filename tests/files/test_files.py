import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from genrecon.files.arrays import read_matrix, read_measurements
from genrecon.files.tables import read_table
from genrecon.schema.base import InputError

Y = [0.31, -1.2, 0.07, 1500.5]


def read(tmp_path, text, name="y.csv", **options):
    (tmp_path / name).write_bytes(text.encode())
    return read_measurements(tmp_path / name, **options).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "0.31,-1.2,0.07,1500.5",
        "0.31\n-1.2\n0.07\n1500.5\n",
        "\ufeff0.31\r\n-1.2\r\n\r\n0.07\r\n1500.5\r\n\r\n",
        "  3.1e-01   -1.2e+00 7.0e-02 1.5005e+03 \n",
        "0.31\t−1.2\t0.07\t1500.5\t\n",
        "y1, y2, y3, y4\n0.31, -1.2, 0.07, 1500.5,\n,,,\n",
        "sep=;\nRun 3; camera, left\n\n0,31;-1,2;0,07;1.500,5\n",
        "Bench 2, run 3\nsignal (µV)\n0,31\n-1,2\n0,07\n1500,5\n",
        '"0.31","-1.2","0.07","1,500.5"',
        "# made by savetxt\n0.31\n-1.2\n% or by Octave\n0.07\n1500.5",
        ",0\n0,0.31\n1,-1.2\n2,0.07\n3,1500.5\n",
        "0,1,2,3\n0.31,-1.2,0.07,1500.5\n",
        '"","x"\n"1",0.31\n"2",-1.2\n"3",0.07\n"4",1500.5\n',
        "pattern;volts\n1;0,31\n2;-1,2\n3;0,07\n4;1500,5\n",
        '"1","0.31"\n"2","-1.2"\n"3","0.07"\n"4","1500.5"\n',
        "0.0e+00 0.31\n1.0e+00 -1.2\n2.0e+00 0.07\n3.0e+00 1500.5\n",
        "first,0.31,-1.2,0.07,1500.5",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == [Y]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no numbers"),
        ('y\n0.1\n""\n0.3\n', "line 3: the value is missing"),
        ("pattern,volts\n1,\n2,\n3,\n", "no value under 'volts'"),
        ("about 0.31\n0.2\n0.3\n", "heading or a value"),
        ("1,0.5,ok\n2,0.7,ok\n3,0.9,ok\n", "line 1: 'ok'"),
        ("12,5\n3,25\n7,5\n", "decimal comma or two numbers"),
        ("1,234;5,678;9", "decimals or thousands"),
        ("1.234;5.678;9", "decimals or thousands"),
        ("0,5;0.25;1", "line 1: '0.25'"),
        ("0\n0.31\n-1.2\n", "heading or data"),
        (",0,1,2,3\n0,0.31,-1.2,0.07,1500.5\n", "row number or data"),
        ("0.1,,0.3,0.4", "line 1: ''"),
        (",0.1,0.3,0.4", "line 1: ''"),
        ("0.1,0.2,0.3\n0.1,0.2\n", "line 2 has 2 values"),
        ("y\n0.1\n0.2\nTotal\n", "line 4: 'Total'"),
        *[
            (f"{gap}\n0.1\n0.2\n", "line 1")
            for gap in ("NaN", "N/A", "#N/A", "#DIV/0!", "-", "0.1.2", "1+2j")
        ],
        ("0.5,0.1\n0.7,0.2\n0.9,0.3\n", "--images-in"),
    ],
)
def test_doubt_is_named_not_guessed(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_zeros_of_a_mask_are_data(tmp_path):
    assert read(tmp_path, "0\n0\n0.5\n1\n") == [[0, 0, 0.5, 1]]


def test_a_table_is_turned_by_what_is_known(tmp_path):
    text = "time,volts\n0.5,0.1\n0.7,0.2\n0.9,0.3\n"
    turned = [[0.5, 0.7, 0.9], [0.1, 0.2, 0.3]]
    assert read(tmp_path, text, images_in="columns") == read(tmp_path, text, m=3) == turned
    assert (
        read(tmp_path, text, images_in="rows") == read(tmp_path, text, m=2) == np.transpose(turned).tolist()
    )
    assert read(tmp_path, text, variable="volts") == turned[1:]


def test_random_tables_read_back_exactly():
    rng = np.random.RandomState(0)
    for _ in range(300):
        table = rng.standard_normal(rng.randint(1, 6, 2)) * 10.0 ** rng.randint(-8, 8)
        delimiter, decimal = [(",", "."), (";", "."), (";", ","), ("\t", ","), (" ", ".")][rng.randint(5)]
        lines = [delimiter.join(f"{value:.17e}".replace(".", decimal) for value in row) for row in table]
        heading = [delimiter.join(f"y{k}" for k in range(table.shape[1]))] * rng.randint(2)
        text = rng.choice(["\n", "\r\n", "\n\n"]).join(heading + lines)
        np.testing.assert_array_equal(read_table(text.encode()), table, text)


def test_binary_formats_and_json(tmp_path):
    matrix = np.arange(24.0).reshape(4, 6)
    np.save(tmp_path / "column.npy", np.array(Y)[:, None])
    np.savez(tmp_path / "both.npz", y=Y, A=matrix, notes=np.array({"gain": 2}))
    scipy.io.savemat(
        tmp_path / "both.MAT", {"y": np.array(Y)[:, None], "Phi": scipy.sparse.csc_array(matrix)}
    )
    scipy.io.savemat(tmp_path / "lone.mat", {"signal": Y, "gain": 2.0, "who": "me"})
    (tmp_path / "both.json").write_text(json.dumps({"measurements": Y, "matrix": matrix.tolist()}))
    (tmp_path / "bare.json").write_text(json.dumps(Y), encoding="utf-8-sig")
    for path in tmp_path.iterdir():
        assert read_measurements(path).tolist() == [Y], path
        if path.stem == "both":
            np.testing.assert_array_equal(read_matrix(path, n=6), matrix)


def test_several_arrays_need_a_name(tmp_path):
    np.savez(tmp_path / "two.npz", dark=np.zeros(4), lit=Y)
    with pytest.raises(InputError, match=r"two.npz.*'dark', 'lit'.*--variable"):
        read_measurements(tmp_path / "two.npz")
    assert read_measurements(tmp_path / "two.npz", "lit").tolist() == [Y]


def test_a_matrix_may_be_transposed_or_a_stack(tmp_path):
    matrix = np.arange(24.0).reshape(4, 6)
    for stored in (matrix.T, matrix.reshape(4, 2, 3), matrix.reshape(4, 1, 2, 3)):
        np.save(tmp_path / "A.npy", stored)
        np.testing.assert_array_equal(read_matrix(tmp_path / "A.npy", n=6), matrix)
    with pytest.raises(InputError, match="m × 7"):
        read_matrix(tmp_path / "A.npy", n=7)


@pytest.mark.parametrize("name", ["y.npy", "y.npz", "y.mat", "y.json", "y.csv"])
def test_damaged_and_missing_files_are_named(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_measurements(tmp_path / name)
    (tmp_path / name).write_bytes(b"\xff\x00 not that at all")
    with pytest.raises(InputError, match=name):
        read_measurements(tmp_path / name)


@pytest.mark.parametrize("text", ["[1, null]", '["1", "2"]', "[[1, 2], [3]]", "[1, NaN]", "[]", "3", "{}"])
def test_json_must_hold_numbers(tmp_path, text):
    with pytest.raises(InputError):
        read(tmp_path, text, "y.json")
