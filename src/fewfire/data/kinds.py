"""Judging a table's columns, once: numbers and categories, and what must not be learnt from.

No single cell decides a column's kind, and no name does so without the values' support.
"""

import re
from collections import Counter
from typing import Any

import numpy as np

from fewfire import log
from fewfire.data.columns import Column, Columns, as_table, key_of, positions
from fewfire.data.doubts import doubts
from fewfire.data.layout import Data
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.io.tables.cells import text_of
from fewfire.io.tables.table import Table
from fewfire.settings import TableSettings, listed

#: A category keeps at most this many levels; the rarer ones share one pooled level.
MAX_LEVELS = 200
#: Words are judged from this many cells.
SAMPLE = 20_000

_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uuid)$|^(?i:id)[\W_]|[a-z]I[Dd]$")
_COUNTER_NAME = re.compile(r"(?i)(^|[\W_])(no\.?|nr|number|key)$|^(index|row|unnamed: 0|)$")
_PHONE_NAME = re.compile(r"(?i)(phone|mobile|(^|[\W_])(tel|fax))[\W_]*(n(o|r|um\w*)\.?|\d)?$")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?i)(?:\d{1,4}[-/.:]\d{1,2}[-/.:]\d{1,4}|\d{1,2}:\d\d|\d{4}-\d\d"
    rf"|\d{{1,2}}[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} (?:\d{{1,2}},? )?\d{{4}})(?:[ T.+Z].*)?"
)
_REMEDIES = ", or else --categorical or --ignore (in Python, the parameters of those names)"


def infer_columns(X: Data, settings: TableSettings) -> Columns:
    table, given = as_table(X), dict[int, str]()
    for name, kind in ("numeric", "number"), ("categorical", "category"), ("ignore", "ignored"):
        given |= dict.fromkeys(positions(table, listed(getattr(settings, name)), name), kind)
    columns = [Column(label, given.get(place, "")) for place, label in enumerate(table.labels)]
    missing = np.array(listed(settings.missing), object).tolist()
    layout = Columns(
        tuple(X.shape[1:]), columns, missing, bool(table.header), bool(settings.default_missing)
    )
    plain = [
        i
        for i, is_float in enumerate(table.are_floats())
        if is_float and not (given.get(i) or _is_named(columns[i].name))
    ]
    if plain and (block := table.block(plain)) is not None:
        for place, is_empty in zip(
            plain, np.isnan(layout.without_markers(block)).all(0).flat, strict=True
        ):
            columns[place].kind = "empty" if is_empty else "number"
    rest = [place for place, column in enumerate(columns) if not column.kind or place in given]
    table.each(lambda place: _judge(layout, table, place), rest)
    if not layout.learnt:
        found = ", ".join(f"{column.name} ({column.kind})" for column in columns[:8])
        raise FewfireError(f"No column holds numbers or categories to learn from: {found}.")
    if log.is_heard() and isinstance(X, Table):
        log.say(*log.aligned(layout.facts()), *doubts(layout, table))
    return layout


def _judge(layout: Columns, table: Table, place: int) -> None:
    """Fill in a column's description. Its kind may have been given."""
    column, cells = layout.columns[place], table.columns[place]
    is_given, form = bool(column.kind), cells.form
    if not is_given and form == "list" and (rows := cells.vectors()) is not None:
        column.kind, column.size = "vector", rows.shape[1]
    elif not is_given and form == "text":
        if table.holds_numbers(place, layout.gaps):
            column.kind = "id" if _is_lettered_id(layout, table, place) else "number"
        else:
            column.kind = _kind_of_words(column.name, table.known(place, layout.gaps, SAMPLE))
    elif not is_given:
        column.kind = "other" if form == "list" else form
    if column.kind == "number":
        column.decimal, column.prefix, column.suffix = vars(table.spelling(place)).values()
        values = layout.numbers(table, place, _REMEDIES)
        known = values[~np.isnan(values)]
        if not len(known):
            column.kind = "empty"
        elif not is_given and _is_id(column.name, known):
            column.kind = "id"
    if column.kind == "category":
        _count_levels(layout, table, place)


def _is_named(name: Any) -> bool:
    return isinstance(name, str) and any(
        it.search(name) for it in (_ID_NAME, _COUNTER_NAME, _PHONE_NAME)
    )


def _is_lettered_id(layout: Columns, table: Table, place: int) -> bool:
    """An id may be digits in most rows and letters in some."""
    if not _ID_NAME.search(str(layout.columns[place].name)):
        return False
    mark = table.spelling(place).decimal or "."
    return bool(len(table.columns[place].numbers(mark, layout.gaps).strays))


def _is_id(name: Any, values: Array) -> bool:
    values = values[:100_000].astype(np.float64)
    if not (values[:10] % 1 == 0).all() or (values % 1 == 0).mean() < 0.99:
        return False
    name = name if isinstance(name, str) else "0"
    # A flag such as hasID, or a score such as ID_score, names nothing.
    is_varied = len(np.unique(values)) > min(
        10 if name[:2].lower() == "id" else 2, len(values) // 2
    )
    if (_ID_NAME.search(name) and (is_varied or name.lower() == "id")) or (
        _PHONE_NAME.search(name) and np.quantile(values, 0.05) >= 1e6
    ):
        return True
    if len(values) < 20:
        return False
    steps = np.diff(values)
    if not _COUNTER_NAME.search(name):
        return values[0] in (0, 1) and int((steps != 1).sum()) <= max(2, len(steps) / 100)
    low, high = np.quantile(values, [0.05, 0.95])
    is_distinct = len(np.unique(values)) >= 0.98 * len(values)
    is_serial = (steps > 0).mean() >= 0.95 or high - low < 2 * len(values)
    return bool((steps == 1).mean() >= 0.8 or (is_distinct and is_serial))


def _kind_of_words(name: Any, values: list[Any]) -> str:
    counts, n = Counter(map(text_of, values)), len(values)
    if not n:
        return "empty"
    if sum(count for text, count in counts.items() if _DATE.fullmatch(text)) >= 0.9 * n:
        return "date"
    n_words = np.mean([text.count(" ") + 1 for text in counts])
    n_common = sum(count for count in counts.values() if count >= 5)
    is_scattered = (len(counts) > 20 and n_common < n / 2) or (n >= 8 and len(counts) >= n - 1)
    if is_scattered or (n_words >= 5 and 3 * list(counts.values()).count(1) >= len(counts)):
        return "text" if n_words > 1.2 and not _ID_NAME.search(str(name)) else "id"
    return "category"


def _count_levels(layout: Columns, table: Table, place: int) -> None:
    column, cells = layout.columns[place], table.columns[place]
    if cells.form in ("list", "other"):
        raise FewfireError(
            f"Column {column.name!r} is of {cells.array.type}, and cannot be categories."
        )
    column.literal = table.literal_markers(place) if layout.default_missing else []
    (values, places), counts, levels = cells.distinct(), Counter[str](), dict[str, Any]()
    for value, count in zip(
        values, np.bincount(places + 1, minlength=len(values) + 1)[1:].tolist(), strict=True
    ):
        if not layout.is_gap(value, column):
            level = value.strip() if isinstance(value, str) and table.dialect.separator else value
            levels.setdefault(
                key_of(value), level if isinstance(level, str | int | float) else str(level)
            )
            counts[key_of(value)] += count
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MAX_LEVELS]
    if not ranked:
        column.kind = "empty"
        return
    common = [item for item in ranked if item[1] >= min(5, ranked[0][1], max(len(cells) / 50, 1))]
    column.levels = [levels[key] for key, _ in common]
    sizes = [count for _, count in common]
    column.shares = [size / counts.total() for size in [*sizes, counts.total() - sum(sizes)]]
