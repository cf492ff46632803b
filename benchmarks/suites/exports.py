"""ONNX files beside skl2onnx's, and the model file beside other libraries' own."""

import pickle
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import xgboost
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier

import stumpwise
from benchmarks import data
from benchmarks.harness import THREADS, best_time, ratio, seconds

ROWS, TRAINING_ROWS, ROUNDS = 1_000_000, 5_000, 200
BATCH = 10_000  # skl2onnx's graphs hold every tree's answer for every row, so both files get a million rows in batches


def session(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or an idle session slows the next
    running = onnxruntime.InferenceSession(source, options)
    return lambda X: [running.run(None, {"X": X[at : at + BATCH]})[0] for at in range(0, len(X), BATCH)]


def scikit_learn_models():
    for classes, depth in ((2, 1), (2, 4), (10, 1)):
        X, _, y, _ = data.synthetic(ROWS, n_classes=classes)
        model = ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=depth), n_estimators=ROUNDS)
        yield f"{classes} classes, depth {depth}", model, X, y
    X, _, y, _ = data.friedman(ROWS)
    yield "AdaBoost.R2, depth 3", ensemble.AdaBoostRegressor(n_estimators=ROUNDS), X, y


def onnx_speed():
    """One scikit-learn model of 200 rounds on 50 columns: skl2onnx's file, ours, and our own predict.

    Our file and our predict take float64, and skl2onnx's takes float32. Both files also give probabilities.
    """
    for name, theirs, X, y in scikit_learn_models():
        theirs.set_params(random_state=0).fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
        ours, doubles = stumpwise.from_sklearn(theirs), X.astype(np.float64)
        graph = to_onnx(theirs, X[:1], options={"zipmap": False} if hasattr(theirs, "classes_") else None)
        with tempfile.TemporaryDirectory() as folder:
            ours.export(path := Path(folder, "model.onnx"))
            calls = [(session(graph.SerializeToString()), X), (session(path), doubles), (ours.predict, doubles)]
        ours.predict(doubles[:1])
        for count in (1, len(X)):
            timed = [best_time(lambda call=call, rows=rows[:count]: call(rows), most=2000) for call, rows in calls]
            (peer, _), (exported, answers), (own, expected) = timed
            yield {
                "Model": name,
                "Rows": f"{count:,}",
                "skl2onnx": seconds(peer),
                "Our ONNX": seconds(exported),
                "predict": seconds(own),
                "Our ONNX over skl2onnx": ratio(peer, exported),
                "predict over our ONNX": ratio(exported, own),
                "Predictions that differ": int((np.concatenate(answers) != expected).sum()),
            }


def model_file():
    """Saving and loading 200 rounds of depth 12 on letter. LightGBM and XGBoost grow a tree for each class a round."""
    X, y = data.table("letter")
    X, y, shape = X.to_numpy(np.float32), data.numbered(y), {"n_estimators": ROUNDS, "max_depth": 12}
    ours = stumpwise.AdaBoostClassifier(**shape).fit(X, y)
    theirs = ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=12), n_estimators=ROUNDS).fit(X, y)
    light = lightgbm.LGBMClassifier(**shape, verbose=-1).fit(X, y).booster_
    extreme = xgboost.XGBClassifier(**shape).fit(X, y).get_booster()
    files = {
        "stumpwise, JSON": (len(ours.model_.learners.nodes), ours.save, stumpwise.load),
        "scikit-learn, pickle": (
            sum(member.tree_.node_count for member in theirs),
            lambda path: path.write_bytes(pickle.dumps(theirs)),
            lambda path: pickle.loads(path.read_bytes()),
        ),
        "LightGBM, text": (
            sum(2 * tree["num_leaves"] - 1 for tree in light.dump_model()["tree_info"]),
            light.save_model,
            lambda path: lightgbm.Booster(model_file=path),
        ),
        "XGBoost, JSON": (
            sum(tree.count("\n") for tree in extreme.get_dump()),
            extreme.save_model,
            lambda path: xgboost.Booster(model_file=path),
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        for name, (nodes, *steps) in files.items():
            saving, loading = (seconds(best_time(lambda step=step: step(path))[0]) for step in steps)
            size = f"{path.stat().st_size / 1e6:.1f} MB"
            yield {"File": name, "Nodes": f"{nodes:,}", "Size": size, "Save": saving, "Load": loading}


TABLES = [onnx_speed, model_file]
