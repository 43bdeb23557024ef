"""How a column of text spells its numbers, judged from that column alone."""

import re
from collections import Counter
from dataclasses import dataclass
from numbers import Number
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

#: An Arrow array of strings.
Strings = Any

ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
#: What marks a missing cell, unless the user says that only an empty cell does.
GAPS = ("", "?", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "null", "NULL", "<NA>", *ERRORS)

_SIGN, _SPACE = "[$€£¥₹%]", f"[ \xa0{chr(0x202F)}]"


def _pattern(mark: str, groups: str) -> str:
    whole = rf"\d+|{groups}|[1-9]\d{{0,2}}(?:(?:{_SPACE}|['’])\d{{3}})+"
    digits = rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    signed = rf"[-+−]?(?:{_SIGN}{_SPACE}?[-−]?)?{digits}-?(?:{_SPACE}?{_SIGN}-?)?"
    return rf"(?:{signed}|{_SIGN}?\({signed}\))"


#: For each decimal mark, what a number looks like: in Python's dialect and in Arrow's alike.
NUMBER = {
    ".": _pattern(".", r"[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}"),
    ",": _pattern(",", r"[1-9]\d{0,2}(?:\.\d{3})+"),
}
LIKE_A_NUMBER = f"(?:{NUMBER['.']}|{NUMBER[',']})"

_READS = {mark: re.compile(pattern, re.ASCII).fullmatch for mark, pattern in NUMBER.items()}
_PLAIN_CELLS = re.compile(r"(?:-?(?:0|[1-9]\d{0,14})(?:\.\d+)?\0)++", re.ASCII).fullmatch
_AFFIXES = re.compile(rf"[-+−(]?({_SIGN}{_SPACE}?)?.*?({_SPACE}?{_SIGN})?[-)]?").fullmatch


@dataclass(frozen=True)
class Spelling:
    #: None if no cell has shown which mark it is.
    decimal: str | None = None
    #: A currency or a per cent sign, which a number that is written into the column gets too.
    prefix: str = ""
    suffix: str = ""


def is_number(value: Any) -> bool:
    if isinstance(value, str):
        return any(reads(value) for reads in _READS.values())
    return isinstance(value, Number) and not isinstance(value, bool)


def are_numbers(values: list[Any]) -> bool:
    """Whether known cells are numbers, perhaps with stray words, and not codes made of digits."""
    if _PLAIN_CELLS("\0".join([*map(str, values), ""])):
        return True
    counts = Counter(values)
    words = {value for value in counts if not is_number(value)}
    share = 1 - sum(map(counts.__getitem__, words)) / max(len(values), 1)
    few_words = len(words) <= 2 and len(counts) - len(words) >= 3
    texts = [value for value in values if isinstance(value, str)]
    signs = Counter(re.findall(_SIGN, "".join(text for text in texts if text not in words)))
    n_other_signs = signs.total() - max(signs.values(), default=0)
    is_numeric = share >= (0.5 if few_words else 0.9) and n_other_signs <= (len(texts) >= 20)
    return is_numeric and not (2 * len(texts) > len(values) and _are_codes(texts))


def _are_codes(texts: list[str]) -> bool:
    """Postcodes, long ids and phone numbers would not survive being numbers."""
    n = len(texts)
    if 2 * sum(bool(re.fullmatch(r"\d{16,}|\+[\d ]{8,}", text)) for text in texts) > n:
        return True
    n_padded = sum(text[0] == "0" and text[1:].isdigit() for text in texts)
    is_fixed = Counter(map(len, texts)).most_common(1)[0][1] >= 0.95 * n
    return (is_fixed and n_padded > (n > 4)) or n_padded > max(1, n / 10)


def proven_marks(texts: list[str]) -> dict[str, str]:
    """Return each decimal mark without which some cell could not be read, and such a cell."""
    proofs = {}
    for text in texts:
        marks = [mark for mark, reads in _READS.items() if reads(text)]
        if len(marks) == 1:
            proofs[marks[0]] = text
    return proofs


def groups_thousands(texts: list[str]) -> bool:
    """Given 987 and 1,230: decimals are either padded with zeros, or cut short, but not both."""
    has_bare = any(re.fullmatch(r"-?[1-9]\d\d", text) for text in texts)
    return has_bare and any(re.search(r"[.,]\d\d0$", text) for text in texts)


def affixes(texts: list[str]) -> tuple[str, str]:
    found = Counter(match.groups("") for match in map(_AFFIXES, texts[:50]) if match)
    prefix, suffix = found.most_common(1)[0][0] if found else ("", "")
    return prefix, suffix


def plainly(cells: Strings, kind: Any) -> Any:
    """Return the cells as numbers of an Arrow type if all are spelt plainly, and otherwise None."""
    options = pc.CastOptions(kind)
    try:
        # A cast is slow to fail, because it goes on to the end of a chunk.
        if len(cells) > 2000:
            pc.cast(cells[:500], options=options)
        return pc.cast(cells, options=options)
    except pa.ArrowInvalid:
        return None


def parsed(words: Strings, mark: str) -> Any:
    """Return trimmed cells as floats, with null for all that is not a number under this mark."""
    if mark == "." or not pc.any(pc.match_substring(words, ".")).as_py():
        numbers = plainly(
            words if mark == "." else pc.replace_substring(words, ",", "."), pa.float64()
        )
        if numbers is not None:
            return numbers
    words = pc.if_else(pc.match_substring_regex(words, f"^{NUMBER[mark]}$"), words, None)
    padding = rf"^[^\d{mark}]+|[^\d{mark}]+$|[^-+\d{mark}eE]"
    digits = pc.replace_substring(pc.replace_substring_regex(words, padding, ""), ",", ".")
    sizes = pc.cast(digits, pa.float64())
    return pc.if_else(pc.match_substring_regex(words, r"^\D*[-−(]|-\D*$"), pc.negate(sizes), sizes)


def spelt(numbers: Any, spelling: Spelling) -> Strings:
    """Return an Arrow array of numbers as text."""
    text = pc.cast(numbers, pa.string())
    text = pc.replace_substring(text, ".", ",") if spelling.decimal == "," else text
    if spelling.prefix or spelling.suffix:
        return pc.replace_substring_regex(
            text, "^(-?)(.+)$", rf"\1{spelling.prefix}\2{spelling.suffix}"
        )
    return text
