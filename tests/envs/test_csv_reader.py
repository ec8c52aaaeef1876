"""The CSV reader returns every row's values, or an error with the line and column."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maniploco_envs import csv_reader
from maniploco_envs.csv_reader import LENGTH_UNITS, Column, read_table

COLUMNS = [Column(name, units=LENGTH_UNITS) for name in "abc"]
CLEAN_TEXT = "a,b,c\n0,0.45,-1\n1,0.5,2\n"
ROWS = st.lists(st.tuples(*[st.floats(-1e6, 1e6)] * 3), min_size=1, max_size=5)


@pytest.fixture(scope="module")
def read_rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "table.csv"

    def read_rows(text, encoding="utf-8", **kwargs):
        path.write_text(text, encoding, newline="")
        return [tuple(row) for row in read_table(path, COLUMNS, **kwargs).stack_columns("abc").tolist()]

    return read_rows


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN_TEXT.replace(",", ";").replace(".", ","), "utf-8"),
        (CLEAN_TEXT.upper().replace("\n", "\r\n"), "utf-8-sig"),
        ("Démo of a b c\n\n" + CLEAN_TEXT.replace("\n", "\n,,,\n\n"), "cp1252"),
        ('"a", "b",c,\n0,"0,45",-1,\n1, 0.5 ,2E0', "utf-8"),
        (",a,b,c\n0,0,0.45,-1\n1,1,0.5,2\n", "utf-8"),
        ("a,b,c,note\n0,0.45,-1,try\n# comment\n1,0.5,2,2\n", "utf-8"),
        ('a,b,c,note\n0,0.45,-1,"slow, then\nfast, 2 times"\n1,0.5,2,5" cup\n', "utf-8"),
        ("note,a,b,c\n#1,0,0.45,-1\n#2,1,0.5,2\n", "utf-8"),
        ("# format: a b [cm] c_mm\n  0  45\t-1000\n# second row\n1 50 2000 \n", "utf-8"),
    ],
)
def test_format_variants_give_the_same_rows(read_rows, text, encoding):
    assert read_rows(text, encoding) == [(0, 0.45, -1), (1, 0.5, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\na,b,c\n\n0,abc,0\n", "line 5, column b: 'abc' is not a number"),
        ("a,b,c\n0,nan,0\n", "line 2, column b: 'nan'"),
        ("a,b,c\n0,1_0,0\n", "line 2, column b: '1_0'"),
        ("a,b,c\n0,0.5\n", "line 2, column c: ''"),
        ("a,b,c\n0,0,5,0\n", "line 2, column 4.*decimal commas"),
        ('a,b,c\n"1,250",0.5,0\n', "line 2, column a: '1,250' is ambiguous"),
        ("a,b,c,A\n0,0,0,1\n", "'a' appears twice"),
        ("a,b,c (ft)\n0,0,0\n", "unknown unit 'ft'"),
        ("a,b\n0,0\n", "has the columns c"),
        ("a,b,c\n", "no rows"),
        ('a,b,c,note\n0,0,0,go\n1,0,0,"\n2,0,0,stop\n', "line 3, column 4: the quote"),
        ('a,b,c,note\n0,0,0,"\n1,0,0,"\n2,0,0,stop\n', "line 2, column 4: the quote"),
        pytest.param('a,b,c,note\n0,0,0,"\n' + "1,0,0,\n" * 30_000, "line 2: .*unclosed quote", id="long-file"),
    ],
)
def test_invalid_csv_reports_line_and_column(read_rows, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_rows(text)


def test_other_encodings_are_reported(read_rows):
    with pytest.raises(ValueError, match="UTF-8"):
        read_rows(CLEAN_TEXT, "utf-16")


def test_limits_apply_before_cells_are_parsed(read_rows, monkeypatch):
    with pytest.raises(ValueError, match="limit of 2 rows"):
        read_rows("a,b,c\n" + "invalid\n" * 3, max_row_count=2)
    monkeypatch.setattr(csv_reader, "MAX_CHARACTER_COUNT", 1_000_000)
    with pytest.raises(ValueError, match="limit of 1 MB"):
        read_rows("a,b,c\n" + "invalid\n" * 125_000)


@given(
    ROWS,
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (";", "."), (" ", ".")]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_numbers_round_trip_exactly(read_rows, rows, separators, line_ending):
    delimiter, decimal_mark = separators
    lines = [delimiter.join(repr(value).replace(".", decimal_mark) for value in row) for row in rows]
    assert read_rows(line_ending.join([delimiter.join("Abc"), *lines])) == rows


@given(ROWS, st.text('ab ,;"\n#'))
def test_notes_quoted_by_the_csv_module_are_ignored(read_rows, rows, note):
    csv.writer(buffer := io.StringIO()).writerows([("note", *"abc"), *((note, *row) for row in rows)])
    assert read_rows(buffer.getvalue()) == rows


@given(ROWS, st.integers(0, 3), st.lists(st.text('a "', max_size=3), min_size=5, max_size=5))
def test_stray_quotes_never_drop_rows(read_rows, rows, note_index, notes):
    records = [
        (*row[:note_index], note, *row[note_index:])
        for row, note in zip(["abc", *rows], ["note", *notes], strict=False)
    ]
    try:
        result = read_rows("".join(",".join(map(str, record)) + "\n" for record in records))
    except ValueError as error:
        assert ": line " in str(error)
    else:
        assert result == rows
