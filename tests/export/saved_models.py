"""Models saved in format version 1, with what they predicted. Every later release must agree with them.

`python -m export.saved_models`, run in tests/, adds the kinds that have no file yet. It never replaces one.
"""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
from export.kinds import KINDS, answers, fitted, mixed_table, new_rows, target

from stumpwise import load
from stumpwise.boosting.problem import prepare
from stumpwise.boosting.settings import Settings
from stumpwise.boosting.training import train
from stumpwise.export.model_file import save_model

SAVED = Path(__file__).with_name("saved")


def saved_rows():
    rows = pd.read_csv(SAVED / "rows.csv", parse_dates=["day"])
    return rows.assign(wait=pd.to_timedelta(rows["wait"]))


def models():
    yield from ((kind, fitted(kind, 2, 2).model_) for kind in KINDS)
    yield "stumps", fitted("many-SAMME", 1, 12).model_
    yield "packed", fitted("many-SAMME", 7, 9).model_
    X, signal = mixed_table()
    settings = Settings(n_estimators=4, max_depth=2)
    model = train(settings, prepare(Settings(text_features=["shop"]), X, target("two", signal)))
    yield "text", replace(model, notes={"made": "from a made-up table"})


if __name__ == "__main__":
    if not (SAVED / "rows.csv").exists():
        new_rows(20).to_csv(SAVED / "rows.csv", index=False)
    for name, model in models():
        if not (path := SAVED / f"{name}.model.json").exists():
            save_model(model, path)
            expected = {method: values.tolist() for method, values in answers(load(path), saved_rows()).items()}
            (SAVED / f"{name}.expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
