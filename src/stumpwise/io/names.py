"""Column names: making, comparing and finding them."""

import difflib
import fnmatch
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence


def fold(name: str) -> str:
    """A name without the differences that people do not mean: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def made_up_name(place: int) -> str:
    return f"column_{place + 1}"


def header_names(cells: Sequence[str]) -> list[str]:
    names = [" ".join(unicodedata.normalize("NFC", cell).split()) or made_up_name(j) for j, cell in enumerate(cells)]
    for name, count in Counter(names).items():
        if count > 1:
            places = " and ".join(str(j + 1) for j, other in enumerate(names) if other == name)
            raise ValueError(f"columns {places} have the same name, {name!r}; rename one, or use --no-header")
    return names


def listing(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def find_columns(wanted: Sequence[str], names: Sequence[str], option: str) -> list[str]:
    """Each item is a column, or else several: a list with commas, a range such as 3-7, or a pattern such as tag_*."""
    found = []
    for item in wanted:
        for part in [item] if fold(item) in map(fold, names) else map(str.strip, item.split(",")):
            span = re.fullmatch(r"(\d+)-(\d+)", part)
            if part not in names and span and int(span[1]) <= int(span[2]):
                found += [_find_column(str(j), names, option) for j in range(int(span[1]), int(span[2]) + 1)]
            elif part not in names and "*" in part and (alike := fnmatch.filter(names, part)):
                found += alike
            else:
                found.append(_find_column(part, names, option))
    return list(dict.fromkeys(found))


def _find_column(wanted: str, names: Sequence[str], option: str) -> str:
    """The column that a user means by a name or a 1-based position. A name comes first."""
    if wanted in names:
        return wanted
    if len(alike := [name for name in names if fold(name) == fold(wanted)]) == 1:
        return alike[0]
    if not wanted.isdecimal():
        close = difflib.get_close_matches(wanted, names, n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"the columns are {listing(names)}"
        raise ValueError(f"{option}: there is no column {wanted!r}; {advice}")
    if not 1 <= int(wanted) <= len(names):
        raise ValueError(f"{option}: there is no column {wanted}; positions run from 1 to {len(names)}")
    return names[int(wanted) - 1]
