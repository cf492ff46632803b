"""Damage data files, and read whatever is still a table. Run as: python -m table_fuzz FORMAT COUNT [SEED]"""

import collections
import faulthandler
import json
import random
import sys
import tempfile
from pathlib import Path

from stumpwise.io.batches import read_batches
from stumpwise.io.training_table import read_training

ORIGINALS = {
    "text": [
        b'size,name,label\n1.5,"a, ""b""",yes\n?,c,no\n-3e2,"d\ne",yes\n4,c,no\n',
        "Title\r\n\r\nwhen;größe;y\r\n31.01.2020;1.234,5;1\r\n01.02.2020;2,5;0\r\n;7 %;1\r\n".encode("cp1252"),
        "宽\t高\t类\n1\ttrue\t甲\n2\tfalse\t乙\nNA\ttrue\t甲\n".encode("utf-16"),
        b" 1.0   2.1  1\n 2.0  -1.1 -1\n\n 1.3   1.0  1\n",
        b"id|at|y\n007|2020-01-31T10:00:00Z|$1,000.5\n008|2020-02-29 23:59|(2.25)\n009||3\n",
    ],
    "libsvm": [b"+1 1:0.5 3:-2e1 # a comment\n-1 2:1\n+1\n-1 qid:3 1:7 4:1\n", b"1.5 0:1 2:2\n2.5 1:3\n0.25 0:4 1:1\n"],
    "arff": [
        b"% note\n@relation r\n@attribute 'a b' real\n@attribute n integer\n@attribute d date\n@attribute y {p,q}\n"
        b"@data\n1.5,2,2020-01-31,p\n?,3,2020-02-01,q\n{0 2, 2 '2020-03-01', 3 q}\n",
        b"@relation r\n@attribute s string\n@attribute d date 'dd MMM yy'\n@attribute y {'?',NA} % c\n"
        b"@data\n'a\\'b' '01 Feb 24' NA, {2}\n7,?,'?'\n{0 x}, {0.5}\n",
    ],
}
ODD = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"'#%(),-.:;?@\\{|}0159e\x1a\xff"),
    b'""',
    b"\r\n",
    b"\n\n",
    b"sep=",
    b"^$",
]
ODD += [b"nan", b"inf", b"1e999", b"9" * 30, b"2147483647", b"-1", b"\xef\xbb\xbf", "１٣²\xa0\u2028".encode(), b" row "]


def damaged(data, draw):
    for _ in range(draw.choice([1, 1, 2, 3, 8])):
        start = draw.randrange(len(data) + 1)
        stop = start + draw.choice([0, 0, 1, 1, 1, 4, 20, len(data)])
        new = draw.choice([b"", draw.randbytes(1), data[start:stop] * 2, *draw.choices(ODD, k=5)])
        data = data[:start] + new + data[stop:]
    return data


def attempt(path, schema):
    """Read it to train on, or as `predict` would for a model with that schema."""
    try:
        if schema:
            parts = [(batch.features, batch.rows) for batch in read_batches(path, schema)]
        else:
            table = read_training(path)
            assert len(table.targets) == len(table.rows) > 0
            parts = [(table.features, table.rows)]
    except ValueError as error:
        assert str(error).startswith(f"{path}: ") and "\n" not in str(error)
        return "refused"
    assert all(features.shape[0] == len(rows) and rows.is_sorted() for features, rows in parts)
    return "read"


def main(kind, count, seed=0):
    outcomes, cases = collections.Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        for data in ORIGINALS[kind]:
            path.write_bytes(data)
            cases += [(data, None), (data, read_training(path).schema)]
        for number in range(seed, seed + count):
            draw = random.Random(number)
            data, schema = draw.choice(cases)
            path.write_bytes(damaged(data, draw))
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                outcomes[attempt(path, schema)] += 1
            except BaseException as error:
                error.add_note(f"with seed {number}: {path.read_bytes()!r}")
                raise
    faulthandler.cancel_dump_traceback_later()
    return outcomes


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], *map(int, sys.argv[2:]))))
