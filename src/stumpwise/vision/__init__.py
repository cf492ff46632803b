"""Viola and Jones's object detector: a cascade of boosted stumps on Haar features, stored as OpenCV's XML.

Read `features` first (what a stump looks at), then `cascade` (the model), `cascade_training` and `detection`.
`examples` makes the patches that a stage trains on, and `evaluation` compares found boxes with marked ones. `images`,
`annotations` and `opencv` read files, and `transformer` offers the features to any scikit-learn model.
"""

import importlib
from typing import TYPE_CHECKING, Any

try:
    import defusedxml  # noqa: F401
    import PIL  # noqa: F401
except ImportError as error:
    raise ImportError(f'{error.name} is missing. Cascades need the vision extra: pip install ".[vision]"') from error

from stumpwise.vision.cascade import Cascade
from stumpwise.vision.detection import Box, detect
from stumpwise.vision.evaluation import Evaluation, evaluate, fit_frame
from stumpwise.vision.images import read_image
from stumpwise.vision.opencv import load_cascade, save_cascade

if TYPE_CHECKING:
    from stumpwise.vision.annotations import read_boxes
    from stumpwise.vision.cascade_training import train_cascade, train_classifier
    from stumpwise.vision.examples import jitter, mine_negatives
    from stumpwise.vision.transformer import HaarFeatures

__all__ = [
    "Box",
    "Cascade",
    "Evaluation",
    "HaarFeatures",
    "detect",
    "evaluate",
    "fit_frame",
    "jitter",
    "load_cascade",
    "mine_negatives",
    "read_boxes",
    "read_image",
    "save_cascade",
    "train_cascade",
    "train_classifier",
]
# These are imported on first use, since detection needs neither the boosting engine nor scikit-learn.
_LAZY_MODULES = {
    "HaarFeatures": "transformer",
    "jitter": "examples",
    "mine_negatives": "examples",
    "read_boxes": "annotations",
    "train_cascade": "cascade_training",
    "train_classifier": "cascade_training",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
