"""Reading a finished model. Each module is imported by itself, so that a command pays only for what it shows.

    in words        rules, scorecard, terms (each column's curve), why (one prediction)
    in numbers      contributions (SHAP values), importance, margins, trace (the rounds, replayed),
                    partial_dependence (which computes the curves, from leaf_regions)
    in pictures     charts and decision_regions say what to show, and drawing lays it out;
                    plots paints it with matplotlib, and report as one HTML page

`formatting` and `labelled_rows` serve them all. The estimators' methods that call these are in estimators/inspection.py
and estimators/plots.py.
"""
