"""The mathematics of a round."""
