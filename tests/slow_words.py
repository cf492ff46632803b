"""The words of a text, found one character at a time; and texts that are hard to split."""

import itertools

import numpy as np

PIECES = [
    *[
        "not",
        "good",
        "NOT",
        "Good",
        "goods",
        "free",
        "FREE",
        "k",
        "K",
        "é",
        "É",
        "e",
        "ß",
        "ẞ",
        "i",
        "I",
        "İ",
        "ı",
        "да",
        "ДА",
        "Да",
        "不",
        "错",
        "不错",
        "好",
        "の",
        "５",
        "٣",
        "7",
        "42",
        "087",
        "4u",
        "_",
        "x_y",
        "𝐀",
        "na",
        "NA",
    ],
    *[
        "$",
        "£",
        "?",
        "!",
        "%",
        "@",
        "'",
        '"',
        "\\",
        "*",
        "[",
        "]",
        "^",
        "-",
        ".",
        ",",
        "<",
        ">",
        "<>",
        "><",
        "#",
        "😀",
        "，",
        "’",
        ";",
        "--",
    ],
    *["\t", "\n", "\r\n", "\xa0", "\u3000", "  "],
    *[" "] * 30,
    *[" not ", "good ", " Да "] * 4,
]


def hard_texts(seed, count):
    random = np.random.default_rng(seed)
    return ["".join(random.choice(PIECES, random.integers(0, 14))) for _ in range(count)]


def kind(character):
    if "\u3040" <= character <= "\u30ff" or "\u3400" <= character <= "\u9fff":
        return "unspaced"
    if character.isalnum() or character == "_":
        return "letter"
    return "space" if character in " \t\r\n" else "other"


def slow_words(text):
    runs = [(key, "".join(run)) for key, run in itertools.groupby(text.lower(), kind)]
    found = set()
    for k, (key, run) in enumerate(runs):
        if key == "unspaced":
            found |= {*run, *map("".join, itertools.pairwise(run))}
        elif key == "other":
            found |= set(run) & set("$£€¥!?%@")
        elif key == "letter":
            found.add(run)
            if set(run) <= set("0123456789") and len(run) <= 20:
                found.add(f"<{len(run)} digit{'s' * (len(run) > 1)}>")
            if [key for key, _ in runs[k + 1 : k + 3]] == ["space", "letter"]:
                found.add(f"{run} {runs[k + 2][1]}")
    return found
