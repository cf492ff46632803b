"""What a fitted estimator says about itself."""


class Explaining:
    """Methods that read `model_`."""
