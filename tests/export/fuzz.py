"""Damage saved models, and use whatever still loads. Run as: python -m export.fuzz COUNT [SEED]"""

import base64
import collections
import contextlib
import faulthandler
import json
import random
import sys
import tempfile
import tracemalloc
import warnings
from pathlib import Path

from export.saved_models import SAVED, saved_rows

from stumpwise import load
from stumpwise.tree.predictor import Predictor

ODD = [None, True, "", "inf", "-inf", "\n", "a" * 999, [], {}, [[]], [0], {"0": []}, 0.5, -0.0, 1e-320, 1e149, 1e308]
ODD += [float("nan"), float("inf"), -2, -1, 0, 1, 2, 3, 4, 7, 8, 255, 8192, 65_536, 2**31 - 1, 2**31, 2**63, 10**400]
ODD += ["R2", "SAMME", "logit", "ovo", "ovr", "native", "multilabel", "regression", "median", "vote", "str", "bytes"]
ODD += ["object", "uint8", "int32", "float16", "float64", "datetime64[s]", "duration"]
MOST_BYTES = 1 << 27
ROWS, ENCODED = saved_rows(), {}


def damage_bytes(data, draw):
    start = draw.randrange(len(data))
    stop = start + draw.choice([0, 1, 1, 1, 8, 100, len(data)])
    return data[:start] + draw.choice([b"", b"7", draw.randbytes(1), data[start:stop] * 2]) + data[stop:]


def damage_entry(document, draw):
    holder, key = document, draw.choice([*document, *["nodes", "splits", "leaves", "trees", "columns"] * 3])
    while isinstance(value := holder.get(key) if isinstance(holder, dict) else holder[key], dict | list):
        if not value or draw.random() < 0.1:
            break
        holder, key = value, draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    choice = draw.random()
    if key == "base64" and value and choice < 0.8:
        with contextlib.suppress(ValueError, TypeError):
            data = bytearray(base64.b64decode(value)) or bytearray(1)
            data[draw.randrange(len(data))] = draw.randrange(256)
            holder[key] = base64.b64encode(data).decode()
    elif choice < 0.1 and value is not None:
        del holder[key]
    elif choice < 0.3 and isinstance(holder, list):
        other = draw.randrange(len(holder))
        holder[key], holder[other] = holder[other], value
    elif choice < 0.6 and type(value) in (int, float):
        holder[key] = draw.choice([value + 1, value - 1, value * 2, -value])
    else:
        holder[key] = json.loads(json.dumps(draw.choice(ODD)))


def damaged(data, draw):
    """Mostly without its checksum, which would otherwise catch everything."""
    if draw.random() < 0.05:
        return damage_bytes(data, draw)
    document = json.loads(data)
    del document["checksum"]
    if draw.random() < 0.15:
        return damage_bytes(json.dumps(document).encode(), draw)
    for _ in range(draw.choice([1, 1, 1, 2, 4])):
        damage_entry(document, draw)
    return json.dumps(document).encode()


def encoded(schema):
    """Encoding takes longer than all the rest, and most damage leaves the columns alone."""
    if (key := repr(schema)) in ENCODED:
        return ENCODED[key]
    X = schema.encode(ROWS)
    return ENCODED.setdefault(key, X) if len(ENCODED) < 10 else X


def attempt(path):
    try:
        model = load(path)
    except ValueError as error:
        assert str(error).startswith("cannot load the model") and "\n" not in str(error) and len(str(error)) < 400
        return "refused"
    schema, link = model.model_.schema, model.model_.link
    try:
        X = encoded(schema)
    except ValueError:
        return "loaded, but for other columns"
    predictor = Predictor(model.model_)
    for raw_scores in (predictor.raw_scores(X), predictor.raw_scores(X[:1].astype("f4")), *predictor.staged(X)):
        assert len(link.predictions(raw_scores)) == len(raw_scores)
    if link.task.has_classes:
        link.decision(raw_scores, model.model_.weights.sum())
        assert (link.probabilities(raw_scores) <= 1).all()
    return "loaded and predicted"


def main(count, seed=0):
    originals = [path.read_bytes() for path in sorted(SAVED.glob("*.model.json"))]
    outcomes = collections.Counter()
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        for data in originals:  # compiling is neither timed nor measured
            path.write_bytes(data)
            assert attempt(path) == "loaded and predicted"
        tracemalloc.start()
        for number in range(seed, seed + count):
            draw = random.Random(number)
            path.write_bytes(damaged(draw.choice(originals), draw))
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                outcomes[attempt(path)] += 1
                assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
            except BaseException as error:
                error.add_note(f"with seed {number}")
                raise
    faulthandler.cancel_dump_traceback_later()
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
