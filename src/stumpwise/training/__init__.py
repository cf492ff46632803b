"""From settings and rows to a tested model, for the estimators and the command line alike.

Nothing here imports scikit-learn, which takes longer to load than most fits take to run.
"""
