"""From settings and rows to a trained and tested model, for the estimators and the command line alike.

Start at `fit.py`, which every fit goes through. The other files work around it:

- `search.py` chooses settings, from the `candidates.py` that `racing.py` scores out of fold.
- `warm_start.py` guards the adding of rounds to a finished model, and `mend.py` corrects single cases.
- `cross_validation.py` scores a whole fit on unseen rows, and chooses thresholds. `evaluation.py` computes the
  measures, and `leakage.py` finds reasons to distrust them.

Nothing here imports scikit-learn, which takes longer to load than most fits take to run.
"""
