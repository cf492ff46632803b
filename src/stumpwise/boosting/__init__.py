"""From rows and settings to a model."""
