"""A column's categories, and which of them a value is, whatever its type.

The same table may come from a CSV file one day and from a database the next, so 3, 3.0, "3" and b"3" are one category,
and so are True and "TRUE". Spellings that people mean to differ stay apart: "007" is not "7", nor "Yes" "yes".
`find_categories` lists a column's categories in training, and a `Matcher` gives later values their codes.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from stumpwise.data.cells import BLANK, MISSING, NO, YES, spell
from stumpwise.data.table_adapters import is_missing
from stumpwise.runtime.types import Array

Category = str | int | float | bool
MOST_CATEGORIES = 65_535
# If a column has this category, missing values get its code, so that they differ from unseen categories (NaN).
BLANK_CATEGORY = "(blank)"

_WHOLE = re.compile(r"([-+]?\d{1,100})(?:\.0*)?", re.ASCII)
_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_TRUTH = {"true": True, "false": False}
_YES_OR_NO = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)
_MISSING = frozenset(MISSING)


def find_categories(
    values: Sequence[Any], title: str, literal: bool, has_nulls: bool = False
) -> tuple[tuple[Category, ...], tuple[str, ...]]:
    """The categories among the values, and the other spellings of them that were met.

    Unless the values are `literal`, text is read as in a file: trimmed, and with NA and the like for missing. But a
    column that `has_nulls` has a mark of its own for that, so its NA is a word.
    """
    found = values if _all_text(values) else [_as_decoded_category(value) for value in values if not is_missing(value)]
    if literal:
        return sorted_categories(found, title), ()
    texts = [value for value in found if isinstance(value, str)]
    missing = BLANK if has_nulls else _MISSING
    tidy = {text: kept for text, kept in zip(texts, tidy_texts(texts), strict=True) if kept not in missing}
    typed = [value for value in found if not isinstance(value, str)]
    others = sorted(text for text, kept in tidy.items() if text != kept)
    return sorted_categories([*typed, *tidy.values()], title), tuple(others)


def sorted_categories(values: Iterable[Category], title: str) -> tuple[Category, ...]:
    """Each category once, numbers before text. A number that is also there as text is that text."""
    distinct = set(values)
    refuse_too_many(len(distinct), title)
    texts = sorted(value for value in distinct if isinstance(value, str))
    typed = sorted(value for value in distinct if not isinstance(value, str))
    if typed and texts:
        text_keys = set(map(_spelling_key, texts))
        typed = [value for value in typed if _spelling_key(str(value)) not in text_keys]
    return (*typed, *texts)


def ordered_categories(levels: Iterable[Any], title: str) -> tuple[Category, ...]:
    """The levels of an ordered type. Those that no row has are kept: their place says what to expect of them."""
    found = tuple(dict.fromkeys(_as_decoded_category(level) for level in levels if not is_missing(level)))
    refuse_too_many(len(found), title)
    return found


def refuse_too_many(count: int, title: str) -> None:
    if count > MOST_CATEGORIES:
        raise ValueError(
            f"column {title!r} has {count:,} categories, and the limit is {MOST_CATEGORIES:,}. "
            "If it is an identifier, leave it out"
        )


class Matcher:
    """Gives values their codes among one column's categories.

    A value is first looked up as it is, in `codes`. Failing that, text is tidied and compared by `_spelling_key`, and
    then by the number or truth value that it spells; a number is compared by value, in either precision. An `exact`
    matcher takes only the first step. `spellings` are the untidy forms that training met.

    Pickles hold this class and its attributes by name.
    """

    def __init__(self, title: str, categories: Sequence[Category], spellings: Sequence[str], exact: bool) -> None:
        self._title, self._categories, self._exact = title, categories, exact
        self.codes: dict[Category, int] = {}
        for code, value in enumerate(categories):
            if not isinstance(value, str):  # as a text file would hold it
                self.codes |= dict.fromkeys((str(value), str(value).lower(), str(value).upper()), code)
        self.codes |= {value: code for code, value in enumerate(categories)}
        for spelling, text in zip(spellings, tidy_texts(spellings), strict=True):
            if text in self.codes:
                self.codes.setdefault(spelling, self.codes[text])
        self.blank = None if exact else self.codes.get(BLANK_CATEGORY)

    def __call__(self, values: Sequence[Any]) -> Array:
        """The code of each value, and a last one for the place -1. It is NaN if unseen, or missing with no `blank`."""
        blank = np.nan if self.blank is None else self.blank
        if _all_text(values) and self.codes.keys() >= set(values):
            return np.array([*map(self.codes.get, values), blank], np.float64)
        plain = _as_category if self._exact else _as_decoded_category
        present = {k: plain(value) for k, value in enumerate(values) if not is_missing(value)}
        if self._categories and isinstance(self._categories[0], str):
            self._refuse_lost_text(list(present.values()))
        codes = [blank] * (len(values) + 1)
        others = {}
        for k, value in present.items():
            if (code := self.codes.get(value)) is None:
                others[k] = value
            else:
                codes[k] = code
        if others and not self._exact:
            for (k, value), text in zip(others.items(), tidy_texts(list(map(str, others.values()))), strict=True):
                codes[k] = self._of_text(text) if isinstance(value, str) else self._of_number(value)
        return np.array(codes, np.float64)

    @cached_property
    def _texts(self) -> dict[int, str]:
        """The categories that are text, tidied, by code."""
        texts = {code: value for code, value in enumerate(self._categories) if isinstance(value, str)}
        return dict(zip(texts, tidy_texts(list(texts.values())), strict=True))

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        """Codes by text and by spelling key. Exact text comes first, and then the earliest category with that key."""
        alike = {_spelling_key(text): code for code, text in reversed(self._texts.items())}
        return alike | {text: code for code, text in self._texts.items()}

    @cached_property
    def _by_value(self) -> dict[float, list[int]]:
        """For each number or truth value, the codes of the categories that are it or spell it."""
        found = defaultdict(list)
        for code, category in enumerate(self._categories):
            value = _value_of(self._texts[code]) if isinstance(category, str) else category
            if value is not None:
                for form in in_either_precision(value):
                    found[form].append(code)
        return dict(found)

    def _of_text(self, text: str) -> float:
        for key in (text, _spelling_key(text)):
            if key in self._by_spelling:
                return self._by_spelling[key]
        if self.blank is not None and text in _MISSING:
            return self.blank
        value = _value_of(text)
        if value is None and self._categories and isinstance(self._categories[0], bool):
            value = _YES_OR_NO.get(text.lower())
        if value is None:
            return np.nan
        typed = [code for code in self._by_value.get(value, ()) if code not in self._texts]
        return typed[0] if len(typed) == 1 else np.nan

    def _of_number(self, value: float) -> float:
        codes = self._by_value.get(value, ())
        return codes[0] if len(codes) == 1 else self._by_spelling.get(_spelling_key(str(value)), np.nan)

    def _refuse_lost_text(self, values: list[Category]) -> None:
        """Refuse a column of text that now comes as numbers: they cannot be words, and 7 may have been "7" or "007"."""
        numbers = [value for value in values if not isinstance(value, str)]
        if not numbers or len(numbers) < len(values):
            return
        if self._exact or not self._by_value:
            held, value = repr(self._categories[0]), numbers[0]
        elif doubtful := [value for value in numbers if len(self._by_value.get(value, ())) > 1]:
            value = doubtful[0]
            held = " and ".join(repr(self._categories[code]) for code in self._by_value[value][:2])
        else:
            return
        raise ValueError(
            f"column {self._title!r} held text such as {held} in training, but now holds {value!r}. Read it as text"
        )


def tidy_texts(texts: Sequence[str]) -> list[str]:
    """Each text as `parsing.tidy` leaves it. Most need only trimming, and then polars is not even imported."""
    result = list(texts)
    untidy = [k for k, text in enumerate(result) if not (text.isascii() and text.isprintable())]
    if untidy:
        from stumpwise.data.parsing import strings, tidy

        for k, text in zip(untidy, tidy(strings([result[k] for k in untidy])).to_list(), strict=True):
            result[k] = text
    return [text.strip(" ") for text in result]


def _as_category(value: Any) -> Category:
    """A category as JSON can hold it."""
    if type(value) is str:
        return value
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) in (str, int, bool) or (type(value) is float and np.isfinite(value)):
        return value
    return str(value)


def _as_decoded_category(value: Any) -> Category:
    return spell(value) if isinstance(value, bytes) else _as_category(value)


def _all_text(values: Sequence[Any]) -> bool:
    """The usual case, in which no value needs a look of its own."""
    return set(map(type, values)) == {str}


def _spelling_key(text: str) -> str:
    """What "3" and "3.0" share, or "true" and "TRUE". "007" is not "7", and version "1.10" is not "1.1"."""
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in _TRUTH else text


def _value_of(text: str) -> int | float | None:
    """The number or truth value that a text spells, if any."""
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    return float(text) if _NUMERAL.fullmatch(text) else _TRUTH.get(text.lower())


def in_either_precision(value: float) -> set[float]:
    """The number, and what it becomes as a float32 or was before it became one.

    A whole number has one form. Where a float32 cannot hold it, its other form would be another whole number.
    """
    if isinstance(value, int) or value.is_integer() or not np.isfinite(value):
        return {value}
    single = np.float32(value)
    return {value, float(str(single)) if float(single) == value else float(single)}


def spreads_and_steps(means: Array, sizes: Array) -> tuple[Array, Array]:
    """What tells whether the order of some whole numbers means anything.

    m[k] is the mean of something else over the n[k] rows of the k-th number, less its overall mean. Then

        spread[k] = n[k] m[k]²
        step[k] = (m[k + 1] - m[k])² / (1 / n[k] + 1 / n[k + 1])

    By chance alone, each is the variance within a number's rows times the square of a standard normal variable. If the
    numbers measure something, m moves smoothly, and the steps stay near chance however great the spreads. If they are
    names, the steps are as great as the spreads. This is von Neumann's (1941) ratio.
    """
    return sizes * means**2, np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1])
