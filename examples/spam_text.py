"""Classify messages by their words. The matrix stays sparse."""

from itertools import product

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from stumpwise import AdaBoostClassifier

spam = [" ".join(parts) for parts in product(["win a", "claim your", "free"], ["prize", "holiday"], ["now", "today"])]
ham = [
    " ".join(parts) for parts in product(["see you at", "late for", "bring a"], ["lunch", "meeting"], ["now", "today"])
]

pipeline = make_pipeline(TfidfVectorizer(), AdaBoostClassifier(algorithm="real"))
pipeline.fit(spam + ham, ["spam"] * len(spam) + ["ham"] * len(ham))
print(pipeline.predict(["claim a free prize", "lunch at noon?"]))
words = pipeline[0].get_feature_names_out()
print("Telling words:", *words[pipeline[-1].feature_importances_.argsort()[::-1][:4]])
