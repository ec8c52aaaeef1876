"""Reads named numeric columns from delimited text, as spreadsheets, loggers and people write it."""

import csv
import itertools
import math
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

MAX_CHARACTER_COUNT = 100_000_000
MAX_ROW_COUNT = 2_000_000
MAX_HEADER_LINE = 50
MAX_HEADER_LENGTH = 10_000
DELIMITERS = ",;\t|"
LENGTH_UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}

COMMENT_PREFIX = re.compile(r"^[#%]+ *(?:[\w ]+: +)?")  # also matches "# format: "
BRACKETED_UNIT = re.compile(r"([^(\[]*)[(\[]([^()\[\]]*)[)\]]")
AMBIGUOUS_COMMA = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


def parse_number(cell: str) -> float:
    """Parse a finite number with a decimal point or a decimal comma."""
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or "_" in cell:
        raise ValueError("is not a number")
    return value


@dataclass(frozen=True)
class Column:
    """A column that `read_table` looks for."""

    name: str
    is_required: bool = True
    aliases: tuple[str, ...] = ()
    units: Mapping[str, float] = field(default_factory=dict)
    """The SI factor of each unit that a header may state, as in `x_mm`, `x (mm)` or `x [mm]`."""
    parse_cell: Callable[[str], float] = parse_number
    """Raises a ValueError whose message completes a sentence that starts with the cell."""


@dataclass(frozen=True)
class Table:
    """The columns that a file has, by `Column.name`."""

    path: Path
    values: dict[str, np.ndarray]
    """In SI units."""
    labels: dict[str, str]
    """The header cells, as written."""
    unit_factors: dict[str, float]
    """Only for the columns whose header states a unit."""
    line_numbers: np.ndarray
    ignored_labels: tuple[str, ...]

    def stack_columns(self, names: Sequence[str]) -> np.ndarray:
        """Return a (rows, len(names)) array. An absent column is zero."""
        return np.column_stack([self.values.get(name, np.zeros(len(self.line_numbers))) for name in names])

    def reject_rows(self, names: Sequence[str], is_invalid: np.ndarray, reason: str) -> None:
        """Raise a ValueError with the line, the columns `names` and their values, for the first invalid row."""
        if is_invalid.any():
            row = is_invalid.argmax()
            labels = ", ".join(self.labels[name] for name in names)
            cells = ", ".join(f"{self.values[name][row] / self.unit_factors.get(name, 1):.15g}" for name in names)
            noun = "column" if len(names) == 1 else "columns"
            raise ValueError(f"{self.path}: line {self.line_numbers[row]}, {noun} {labels}: {cells} {reason}")


class _Header(NamedTuple):
    labels: list[str]
    delimiter: str
    data_start: int
    """The index of the first line below the header."""


def read_table(
    path: str | Path, columns: Sequence[Column], default_labels: Sequence[str] = (), max_row_count: int = MAX_ROW_COUNT
) -> Table:
    """Read `columns` from a UTF-8 file, skipping title lines, comments, empty rows and all other columns.

    Args:
        default_labels: The header of a space-delimited file that has none.
    """
    # Column names and numbers are ASCII, so undecodable bytes in a title or a note do no harm.
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_CHARACTER_COUNT + 1)
    try:
        if len(text) > MAX_CHARACTER_COUNT:
            raise ValueError(f"the file is larger than the limit of {MAX_CHARACTER_COUNT // 10**6} MB")
        lines = text.split("\n")
        header = _find_header(lines, columns, default_labels)
        if sum(1 for line in lines[header.data_start :] if line.strip(f"{DELIMITERS} ")) > max_row_count:
            raise ValueError(f"the file has more than the limit of {max_row_count:,} rows")
        return _parse_table(Path(path), lines, header, columns)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def normalize_label(label: str) -> str:
    """Return `label` in lower case, with its words joined by underscores."""
    return re.sub(r"[\s._-]+", "_", label.casefold()).strip("_")


def _match_label(label: str, columns: Sequence[Column]) -> tuple[Column | None, str]:
    """Return the column that a header cell names, if any, and the unit that it states."""
    bracketed = BRACKETED_UNIT.fullmatch(label)
    name, unit = (normalize_label(bracketed[1]), bracketed[2].strip()) if bracketed else (normalize_label(label), "")
    stem, _, suffix = name.rpartition("_")
    for column in columns:
        if name == column.name or name in column.aliases:
            return column, unit.lower()
        if not unit and suffix in column.units and (stem == column.name or stem in column.aliases):
            return column, suffix
    return None, ""


def _split_header(line: str, delimiter: str) -> list[str]:
    line = COMMENT_PREFIX.sub("", line[:MAX_HEADER_LENGTH])
    if delimiter == " ":
        line = re.sub(r" (?=[(\[])", "", " ".join(line.split()))  # "t [s]" is one label
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _find_header(lines: Sequence[str], columns: Sequence[Column], default_labels: Sequence[str]) -> _Header:
    top_lines = lines[:MAX_HEADER_LINE]
    missing = required = [column for column in columns if column.is_required]
    # Spaces come last, because a title can contain the column names as words.
    for delimiters in (DELIMITERS, " "):
        for (index, line), delimiter in itertools.product(enumerate(top_lines), delimiters):
            labels = _split_header(line, delimiter)
            present = [_match_label(label, columns)[0] for label in labels]
            missing = min(missing, [column for column in required if column not in present], key=len)
            if not missing:
                return _Header(labels, delimiter, index + 1)
    for index, line in enumerate(top_lines):
        words = line[:MAX_HEADER_LENGTH].split()
        if len(words) == len(default_labels) == _count_numbers(words) > 0:
            return _Header(list(default_labels), " ", index)
        if len(words) >= len(default_labels) and _count_numbers(words) == 0 and _contains_column_name(words, columns):
            break  # an unrecognized header, whose order may differ from the default
        if words and not line.startswith("#"):
            break
    names = ", ".join(column.name for column in missing)
    raise ValueError(f"no header in the first {MAX_HEADER_LINE} lines has the columns {names} (read as UTF-8 text)")


def _contains_column_name(words: Sequence[str], columns: Sequence[Column]) -> bool:
    """Return whether a word is a column's name or one of its variations, such as `q_w` or `pos.x`."""
    return any(normalize_label(word).rpartition("_")[2] == column.name for word in words for column in columns)


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(re.fullmatch(r'[ "]*[-+−]?[.,]?\d[-+:.,\deE]*[ "]*', cell)) for cell in cells)


def _iterate_rows(lines: Sequence[str], header: _Header, required_count: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each data row."""
    data_lines = lines[header.data_start :]
    if header.delimiter == " ":
        data_lines = ["" if line.lstrip().startswith("#") else " ".join(line.split()) for line in data_lines]
    reader = csv.reader((f"{line}\n" for line in data_lines), delimiter=header.delimiter, skipinitialspace=True)
    while True:
        line_number = header.data_start + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise ValueError(f'line {line_number}: {error}; check for an unclosed quote (")') from None
        # A quoted note may span lines. One that contains a row's worth of numbers is an unclosed quote.
        for index, cell in enumerate(cells if header.data_start + reader.line_num > line_number else ()):
            if "\n" in cell and _count_numbers(re.split(f"[\n{header.delimiter}]", cell)) >= required_count - 1:
                raise ValueError(
                    f'line {line_number}, column {index + 1}: the quote (") is not closed on this line, '
                    "so the cell would absorb the rows below it"
                )
        cells = [cell.strip() for cell in cells]
        if any(cells) and not (len(cells) == 1 and cells[0].startswith("#")):
            yield line_number, cells


def _select_columns(header: _Header, columns: Sequence[Column]) -> tuple[dict[int, Column], dict[str, float]]:
    """Return the columns by their index in a row, and the factors of the stated units."""
    selected: dict[int, Column] = {}
    unit_factors = {}
    matches = [_match_label(label, columns) for label in header.labels]
    exact_names = {normalize_label(label) for label in header.labels}
    for index, (label, (column, unit)) in enumerate(zip(header.labels, matches, strict=True)):
        if column is None or (column.name in exact_names and normalize_label(label) in column.aliases):
            continue
        if column in selected.values():
            raise ValueError(f"line {header.data_start}: the column {column.name!r} appears twice")
        if unit in column.units:
            unit_factors[column.name] = column.units[unit]
        elif unit:
            valid_units = ", ".join(column.units) or "none"
            raise ValueError(f"line {header.data_start}, column {label}: unknown unit {unit!r}; valid: {valid_units}")
        selected[index] = column
    return selected, unit_factors


def _parse_table(path: Path, lines: Sequence[str], header: _Header, columns: Sequence[Column]) -> Table:
    selected, unit_factors = _select_columns(header, columns)
    labels = header.labels
    index_width = next(index for index, label in enumerate(labels) if label)  # pandas does not label its index
    rows, line_numbers, ambiguous_cell, has_decimal_point = [], [], "", False
    for line_number, cells in _iterate_rows(lines, header, sum(column.is_required for column in columns)):
        row = []
        for index, (label, cell) in enumerate(itertools.zip_longest(labels, cells, fillvalue="")):
            if index in selected:
                try:
                    row.append(selected[index].parse_cell(cell))
                except ValueError as error:
                    raise ValueError(f"line {line_number}, column {label}: {reprlib.repr(cell)} {error}") from None
                has_decimal_point = has_decimal_point or "." in cell
                if "," in cell and not ambiguous_cell and AMBIGUOUS_COMMA.fullmatch(cell):
                    ambiguous_cell = f"line {line_number}, column {label}: {cell!r}"
            elif cell and not label and index >= index_width:
                raise ValueError(
                    f"line {line_number}, column {index + 1}: {reprlib.repr(cell)} has no header; "
                    "decimal commas need ; or tabs between cells"
                )
        rows.append(row)
        line_numbers.append(line_number)
    if not rows:
        raise ValueError("there are no rows under the header")
    if ambiguous_cell and has_decimal_point:
        raise ValueError(f"{ambiguous_cell} is ambiguous, because other cells have a decimal point; remove the comma")
    names = [column.name for column in selected.values()]
    return Table(
        path,
        values={name: values * unit_factors.get(name, 1) for name, values in zip(names, np.array(rows).T, strict=True)},
        labels={column.name: labels[index] for index, column in selected.items()},
        unit_factors=unit_factors,
        line_numbers=np.array(line_numbers),
        ignored_labels=tuple(label for index, label in enumerate(labels) if label and index not in selected),
    )
