from pathlib import Path

import numpy as np
import pytest

from genrecon.files.measurements import Expected, flattened, parse_measurements, read_measurements, summary
from genrecon.files.source import Source
from genrecon.files.tables import read_table
from genrecon.schema.base import InputError

Y = [0.31, -1.2, 0.07, 1500.5]
COUNTS = [8660, 9120, 10045, 7999, 8100]


def stored(text, m=None, images_in=None, encoding="utf-8", **options):
    source = Source(Path("y.csv"), content=text.encode(encoding), **options)
    return flattened(read_measurements(source), Expected(m), images_in)


def read(text, **options):
    return stored(text, **options).array.tolist()


def lines(values, form="{1}"):
    return "".join(form.format(k, value, 0.01 * k) + "\n" for k, value in enumerate(values))


@pytest.mark.parametrize(
    "text",
    [
        "0.31,-1.2,0.07,1500.5",
        "0.31\n-1.2\n0.07\n1500.5\n",
        "\ufeff0.31\r\n-1.2\r\n0.07\r\n1500.5\r\n\r\n",
        "  3.1e-01   -1.2e+00 7.0e-02 1.5005e+03 \n",
        "0.31\t−1.2\t0.07\t1500.5\t\n",
        "y1, y2, y3, y4\n0.31, -1.2, 0.07, 1500.5,\n,,,\n",
        "sep=;\nRun 3; camera, left\n\n0,31;-1,2;0,07;1.500,5\n",
        "Bench 2, run 3\nsignal (µV)\n0,31\n-1,2\n0,07\n1500,5\n",
        '"0.31","-1.2","0.07","1,500.5"',
        "# made by savetxt\n0.31\n-1.2\n% or by Octave\n0.07\n1500.5",
        ",0\n0,0.31\n1,-1.2\n2,0.07\n3,1500.5\n",
        ",0,1,2,3\n0,0.31,-1.2,0.07,1500.5\n",
        "0,1,2,3\n0.31,-1.2,0.07,1500.5\n",
        '"","x"\n"1",0.31\n"2",-1.2\n"3",0.07\n"4",1500.5\n',
        "pattern;volts\n1;0,31\n2;-1,2\n3;0,07\n4;1500,5\n",
        '"1","0.31"\n"2","-1.2"\n"3","0.07"\n"4","1500.5"\n',
        "0.0e+00 0.31\n1.0e+00 -1.2\n2.0e+00 0.07\n3.0e+00 1500.5\n",
        "first,0.31,-1.2,0.07,1500.5",
        "0,31 -1,2 0,07 1500,5",
        "0,31\r\r\n-1,2\r\r\n0,07\r\r\n1\xa0500,5\r\r\n",
        "0.31\n\n-1.2\n\n0.07\n\n1'500.5\n\n",
        "3.1D-01\r-1.2D+00\r7.0D-02\r1.5005D+03\r",
        "Time (s),Voltage (V)\n0.0,0.31\n0.4,-1.2\n0.5,0.07\n0.9,1500.5",
        "signal;t/ms\n0,31;10\n-1,2;15\n0,07;16\n1500,5;30",
        ",y\n4,0.31\n9,-1.2\n2,0.07\n7,1500.5",
        lines(Y, "{2},{1}"),
        lines(Y, "{0},{1},ok"),
        "time,y\n0,0.31\n1,-1.2\n,\n2,0.07\n3,1500.5",
        "0,0.5,1,1.5\n0.31,-1.2,0.07,1500.5",
        lines(Y, "2024-03-01 12:00:0{0},{1}"),
        lines(Y, "01.03.2024;12:00:0{0};{1}"),
        "Writer_Version\t2\nDate\t2024/03/01\n***End_of_Header***\t\n\nSamples\t4\t\nX0\t0.0\t\n"
        "***End_of_Header***\t\t\nX_Value\tVoltage\tComment\n" + lines(Y, "\t{1}"),
    ],
)
def test_text_as_people_save_it(text):
    assert read(text) == [Y]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no numbers"),
        ('y\n0.1\n""\n0.3\n', "line 3: the value is missing"),
        ("pattern,volts\n1,\n2,\n3,\n", "no value under 'volts'"),
        ("about 0.31\n0.2\n0.3\n", "heading or a value"),
        ("index,y\n1,0.5\n2,0.7\nTotal,1.2\n", "line 4: 'Total'"),
        ("12,5\n3,25\n7,5\n", "one number or two"),
        ("1,234;5,678;9", "decimals or thousands"),
        ("1.234;5.678;9", "decimals or thousands"),
        ("8.660\n9.120\n950\n", "decimals or thousands.*--decimal"),
        ("8 660\n9 120\n7 950\n", "one number or two"),
        ("y\n0.1\n0.2\n\n0.3\n", "line 4 is blank"),
        ("y\n\n0.1\n0.2\n0.3\n", "line 2 is blank"),
        ("0\n" + lines(COUNTS), "a heading, a count or data"),
        ("5\n" + lines(COUNTS), "a heading, a count or data"),
        ("3,0.1,0.2,0.3", "a count or data"),
        ("1,2,3,4\n7,5,9,6\n", "a heading, a count or data"),
        ("0.0,overload\n0.5,0.1\n1.0,0.3\n", "line 1: 'overload'"),
        ("overload,0.2\n0.5,0.1\n1.0,0.3\n", "line 1: 'overload'"),
        (",0.2\n0.5,0.1\n1.0,0.3\n", "line 1: ''"),
        ("0,5;0.25;1", "line 1: '0.25'"),
        ("0\n0.31\n-1.2\n", "a heading, a count or data"),
        ("0,0.31,-1.2,0.07,1500.5\n", "a row number, a count or data"),
        ("0.1,overload,0.3,0.4", "line 1: 'overload'"),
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
def test_doubt_is_named_not_guessed(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_zeros_of_a_mask_are_data():
    assert read("0\n0\n0.5\n1\n") == [[0, 0, 0.5, 1]]


def test_a_table_is_turned_by_what_is_known():
    text = "left,right\n0.5,0.1\n0.7,0.2\n0.9,0.3\n"
    turned = [[0.5, 0.7, 0.9], [0.1, 0.2, 0.3]]
    assert read(text, images_in="columns") == read(text, m=3) == turned
    assert read(text, images_in="rows") == read(text, m=2) == np.transpose(turned).tolist()
    assert read(text, variable="right") == read(text, variable="2") == turned[1:]


def test_random_tables_read_back_exactly():
    rng = np.random.RandomState(0)
    for _ in range(300):
        table = rng.standard_normal(rng.randint(1, 6, 2)) * 10.0 ** rng.randint(-8, 8)
        delimiter, decimal = [(",", "."), (";", "."), (";", ","), ("\t", ","), (" ", ".")][rng.randint(5)]
        lines = [delimiter.join(f"{value:.17e}".replace(".", decimal) for value in row) for row in table]
        heading = [delimiter.join(f"y{k}" for k in range(table.shape[1]))] * rng.randint(2)
        text = rng.choice(["\n", "\r\n", "\n\n"]).join(heading + lines)
        np.testing.assert_array_equal(read_table(text.encode()).values, table, text)


@pytest.mark.parametrize(
    "text",
    [
        "0\n" + lines(COUNTS),
        "5\n" + lines(COUNTS),
        "counts,index\n" + lines(COUNTS, "{1},{0}"),
        "5," + ",".join(map(str, COUNTS)),
        lines(COUNTS[:2]) + "\n" + lines(COUNTS[2:]),
    ],
)
def test_a_known_m_settles_headings_counts_and_blank_lines(text):
    assert read(text, m=5) == [COUNTS]


def test_a_known_m_keeps_a_first_value_of_0_and_names_a_gap():
    assert read("0\n" + lines(COUNTS), m=6) == [[0, *COUNTS]]
    with pytest.raises(InputError, match="line 3 is blank"):
        read("1\n5\n\n7\n3\n", m=5)


def test_the_decimal_mark_may_be_named():
    german = "8.660\n9.120\n10.045\n7.999\n8.100\n"
    assert read(german, decimal=",") == read(german.replace(".", ","), decimal=".") == [COUNTS]
    assert read(german, decimal=".") == [[count / 1000 for count in COUNTS]]
    assert read("12,5\n3,25\n7,5\n", decimal=",") == [[12.5, 3.25, 7.5]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_in_the_encodings_of_windows(encoding):
    text = "T (°C),I (µA)\r\n" + lines(Y, "20.5,{1}\r")
    assert read(text, encoding=encoding, variable="I (µA)") == [Y]


def test_all_that_is_left_out_is_said():
    assert summary(stored("Run 3\ntime,volts\n" + lines(Y, "{2},{1}"))) == (
        "Read y.csv: 1 image of 4 readings; from line 3; without column 'time'"
    )
    assert "without column 1" in summary(stored(lines(Y, "{2},{1}")))
    assert "without its first row" in summary(stored("0\n" + lines(COUNTS), m=5))


def test_a_coarse_clock_is_found_in_any_column():
    y = np.random.RandomState(0).rand(20)
    assert read("".join(f"{value},{k // 3},{k**2}\n" for k, value in enumerate(y)), m=20) == [y.tolist()]


def test_a_scene_that_brightens_is_not_taken_for_a_clock():
    frames = np.outer(np.arange(1.0, 6), Y + Y[::-1]) + 0.125
    assert read("\n".join(",".join(map(str, frame)) for frame in frames)) == frames.tolist()


def test_a_message_names_only_the_options_of_its_interface():
    with pytest.raises(InputError, match="or give images_in as rows or columns") as refusal:
        parse_measurements(b"0.5,0.1\n0.7,0.2\n0.6,0.3\n", "y.csv")
    assert "--" not in str(refusal.value)
    with pytest.raises(InputError, match=r"three decimals$"):
        parse_measurements(b"8.660\n9.120\n", "y.csv")
