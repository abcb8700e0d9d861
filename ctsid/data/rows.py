"""Telling a table's samples from the rows around them: comments, units, details and statistics."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile

from msgspec import Struct

from ctsid.data.cells import Cells, is_number, is_time_stamp, is_value, plain
from ctsid.errors import InputError

Row = Sequence[str]

SAMPLE_ROWS = 20
"""This many rows, the last ones of a table's top, show what a row of samples looks like."""

COMMENT = re.compile(r"\s*(?:#+|%+|//)\s*")
_LETTER = re.compile(r"[^\W\d_]")
_STATISTIC = re.compile(
    r"((grand |sub-?)?totals?|sum|count|mean|average|avg|median|(min|max)(imum)?|rms|variance"
    r"|std|(std?|standard)\.? ?dev(iation)?)[.:]?"
)
_DETAIL = re.compile(r"(n|sd|units?|range|gain|offset|scale|(sampl\w+ )?(rate|interval))[.:]?")


def filled_width(row: Row) -> int:
    """The number of cells up to the last one that holds anything."""
    return next((index for index in range(len(row), 0, -1) if row[index - 1].strip()), 0)


def has_letters(row: Row) -> bool:
    return bool(_LETTER.search("".join(row)))


def is_comment(row: Row) -> bool:
    # A row number such as #12 and a spreadsheet error such as #DIV/0! begin samples, not comments.
    return bool(row and COMMENT.match(row[0])) and not re.fullmatch(r"#(?:\d+|[A-Z/0]+[!?]|N/A)", row[0])


def is_statistic(label: str) -> bool:
    return bool(_STATISTIC.fullmatch(plain(label)))


def _first_cell(row: Row) -> tuple[int, str]:
    return next(((index, plain(cell)) for index, cell in enumerate(row) if cell.strip()), (0, ""))


def up_to_last_values(rows: Sequence[Row]) -> Sequence[Row]:
    """Without the remarks and statistics at the end, as far as those show before the table is understood."""

    def has_sample(row: Row) -> bool:
        return any(map(is_value, row)) and not _STATISTIC.fullmatch(_first_cell(row)[1])

    return rows[: next((end for end in range(len(rows), 0, -1) if has_sample(rows[end - 1])), 0)]


class Pattern(Struct, frozen=True):
    """What the samples of one table look like."""

    numeric: frozenset[int]
    """The columns that mostly hold values."""
    worded: frozenset[int]
    """Those that mostly hold words."""
    clock: int | None
    """The first numeric column, if it counts time or rows. A word there is a label, not a bad sample."""
    codes: tuple[str, ...]
    """The user's words for a missing sample."""
    labels: frozenset[int] = frozenset()
    """The columns that name each row's experiment or channel, which may well be Max or count."""

    @classmethod
    def of(cls, head: Sequence[Row], codes: tuple[str, ...]) -> "Pattern":
        samples = [row for row in head[-SAMPLE_ROWS:] if any(map(is_value, row))]
        cells = [(index, cell) for row in samples for index, cell in enumerate(row) if cell.strip()]
        counts = Counter((index, is_value(cell) or plain(cell) in codes) for index, cell in cells)
        numeric = frozenset(
            at for (at, value), count in counts.items() if value and 2 * count >= len(samples)
        )
        worded = frozenset(
            at for (at, value), count in counts.items() if not value and 2 * count > len(samples)
        )
        first = min(numeric, default=None)
        rises = _rises([cell for index, cell in cells if index == first and is_value(cell)])
        return cls(numeric, worded, first if rises else None, codes)

    def value_lead(self, row: Row) -> int:
        """How many more values than words the row has in the columns that hold values."""
        lead = sum(1 if self._is_value(cell) else -1 for cell in self._numeric_cells(row))
        return min(lead, -1) if is_comment(row) else lead

    def is_full(self, row: Row) -> bool:
        """Whether the row has a value in every column that holds values."""
        return bool(self.numeric) and sum(map(self._is_value, self._numeric_cells(row))) == len(self.numeric)

    def spoilt_rows_above(self, head: Sequence[Row], first: int) -> int:
        """How many rows above the first sound sample are samples too, although words spoil them."""

        def is_spoilt(index: int) -> bool:
            row = head[index]
            if not any(map(self._is_value, row)):
                return self._is_fault(row, head[max(index - 1, 0) : index + 2])
            return self.value_lead(row) == 0 or (
                is_number(row[0]) and len(row) > max(self.numeric, default=0)
            )

        return len([*takewhile(is_spoilt, reversed(range(first)))])

    def preamble_length(self, rows: Sequence[Row]) -> int:
        """How many of the rows below a header come before the samples."""
        length = 0
        for index, row in enumerate(rows):
            cells = self._numeric_cells(row)
            if not row or is_comment(row):
                length += length == index
            elif self._is_labelled(row):
                length = index + 1
            elif self.value_lead(row) < 0 and all(
                cell.strip() == "1" or not is_number(cell) for cell in cells
            ):
                # Units, in which 1 stands for none, unless a time stamp or an echo shows a failed reading.
                if any(map(is_time_stamp, cells)) or self._is_fault(row, rows[index : index + 2]):
                    break
                length = index + 1
            elif cells and not self._label(row):
                break
        return length

    def footer_length(self, rows_upwards: Iterable[Row]) -> int:
        """How many rows, counted from a table's end, come after the samples."""

        def is_sure(row: Row) -> bool:
            statistic = _STATISTIC.fullmatch(_first_cell(row)[1]) and not self._has_setting_beside(row)
            return self._is_labelled(row) or bool(statistic and not self._is_named_sample(row))

        def is_bare(row: Row) -> bool:
            return is_comment(row) or not any(map(self._is_value, row))

        tail = [*takewhile(lambda row: is_bare(row) or is_sure(row) or self._label(row), rows_upwards)]
        length = 0
        for index, row in enumerate(tail):
            if is_bare(row):
                if self._is_fault(row, tail[index : index + 2]) or self._echoes(row):
                    break
                length += length == index
            elif is_sure(row):
                length = index + 1
        return length

    def is_aside(self, row: Row) -> bool:
        """Whether a row among the samples is none: a comment, or a subtotal in place of a time."""
        subtotal = self.clock == 0 and bool(row and _STATISTIC.fullmatch(plain(row[0])))
        return is_comment(row) or (subtotal and not self._is_named_sample(row))

    def _is_named_sample(self, row: Row) -> bool:
        measured = self.numeric - self.labels
        return _first_cell(row)[0] in self.labels and all(
            at < len(row) and self._is_value(row[at]) for at in measured
        )

    def _is_value(self, cell: str) -> bool:
        return is_value(cell) or (bool(cell.strip()) and plain(cell) in self.codes)

    def _numeric_cells(self, row: Row) -> list[str]:
        return [
            cell for at, cell in enumerate(row) if cell.strip() and (at in self.numeric or not self.numeric)
        ]

    def _label(self, row: Row) -> str:
        """The word that opens the row, where samples have none."""
        index, text = _first_cell(row)
        misplaced = index not in self.worded and index <= min(self.numeric, default=0)
        is_word = _LETTER.match(text) and not self._is_value(text)
        is_label = misplaced and is_word and not self._has_setting_beside(row)
        return text if is_label and not self._is_named_sample(row) else ""

    def _has_setting_beside(self, row: Row) -> bool:
        """An oscilloscope lists its settings left of the samples. Such a label has a value of its own."""
        own = _first_cell(row)[0] + 1
        apart = own < min(self.numeric, default=0) and own not in self.worded
        # One spoilt cell must not turn the sample into a detail, which would be passed over.
        sampled = 2 * sum(map(self._is_value, self._numeric_cells(row))) >= len(self.numeric)
        return apart and sampled and bool(row[own].strip())

    def _is_labelled(self, row: Row) -> bool:
        """Whether the row's values are certainly not a sample, as in `Range,10,10`."""
        if not (label := self._label(row)) or not any(map(self._is_value, row)):
            return False
        untimed = self.clock is not None and not any(map(is_value, row[self.clock : self.clock + 1]))
        spoilt_time = is_number(last := label.split()[-1]) or is_time_stamp(last)  # As in "about 0.5".
        return (untimed and not spoilt_time) or bool(_STATISTIC.fullmatch(label) or _DETAIL.fullmatch(label))

    def _is_fault(self, row: Row, nearby: Sequence[Row]) -> bool:
        """An instrument repeats its word for a failed reading. Units and remarks are written once."""
        return self._fills_numeric(row) and sum(other == row for other in nearby) > 1

    def _echoes(self, row: Row) -> bool:
        cells = self._numeric_cells(row)
        return self._fills_numeric(row) and len(cells) > len(set(cells)) == 1

    def _fills_numeric(self, row: Row) -> bool:
        cells = self._numeric_cells(row)
        return len(cells) == len(self.numeric) and has_letters(cells) and not is_comment(row)


def _rises(cells: Sequence[str]) -> bool:
    if any(map(is_time_stamp, cells)):
        return True
    try:
        values = Cells(cells, range(len(cells))).numbers("")
    except InputError:
        return False
    # A few rows may be statistics under a label in another column.
    return 4 * sum(later > earlier for earlier, later in pairwise(values)) >= 3 * max(len(values) - 1, 1)
