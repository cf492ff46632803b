"""From a user's table to a matrix, targets and weights; and which of its rows are held out or sampled."""
