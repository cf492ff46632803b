"""Find the few genes that matter among thousands, from a hundred made-up samples."""

import numpy as np
import pandas as pd

from stumpwise import AdaBoostClassifier

random = np.random.default_rng(0)
ill = np.arange(100) < 50
expression = pd.DataFrame(random.normal(size=(100, 5000))).add_prefix("gene_")
expression.loc[ill, ["gene_17", "gene_1200", "gene_4242"]] += 1.8

model = AdaBoostClassifier(n_estimators=30, algorithm="gentle").fit(expression, ill)
print(model.importance())
