"""From rows and settings to a boosted model.

`problem.make_problem` checks and encodes the user's rows. Then `train.train` takes them to a model: it starts a
`loop.Run`, which calls `loop.boost`, the only boosting loop. Around that, `target_encoding` guards columns of many
categories, `callbacks` stop the loop early, and `calibration` turns the finished model's votes into probabilities.
"""
