"""Free text as one 0/1 feature for each word."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stumpwise.core.columns import is_missing
from stumpwise.core.spelling import MISSING, spell, tidied
from stumpwise.runtime.types import Array

MOST_WORDS = 20_000
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese put no spaces between words: each character counts
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+|[$£€¥!?%@]")


def _words(text: Any) -> set[str]:
    return set(_WORD.findall(str(text).lower()))


def as_texts(values: Sequence[Any]) -> list[str]:
    """Cells as a file's would be read, in which NA and the like hold no word."""
    texts = tidied(["" if is_missing(value) else spell(value) for value in values])
    return ["" if text in MISSING else text for text in texts]


def vocabulary(texts: Sequence[Any]) -> tuple[str, ...]:
    """The commonest words among those found in at least two distinct texts."""
    counts = Counter(word for text in set(texts) for word in _words(text))
    common = sorted((word for word, count in counts.items() if count > 1), key=lambda word: (-counts[word], word))
    return tuple(common[:MOST_WORDS])


def word_matrix(texts: Sequence[Any], places: Array, words: Sequence[str]) -> Any:
    """A sparse matrix of which words are in texts[place], for each place. A place of -1 has none."""
    from scipy.sparse import csr_array

    numbers = {word: number for number, word in enumerate(words)}
    rows = [sorted(numbers[word] for word in _words(text) if word in numbers) for text in texts] + [[]]
    indices = np.array([number for row in rows for number in row], np.int32)
    indptr = np.cumsum([0, *map(len, rows)])
    return csr_array((np.ones(len(indices), np.float32), indices, indptr), shape=(len(rows), len(words)))[places]
