"""Estimator parameters as plain data, and back."""

from typing import Any

import numpy as np


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | range):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float) and value == value and value not in (np.inf, -np.inf) else None


def plain_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Class weights become pairs, since JSON's keys are only text. What has no plain form becomes None."""
    parameters = {name: None if name == "callbacks" else value for name, value in parameters.items()}
    return {
        name: plain_parameters(value)
        if name == "estimator" and value
        else _plain(list(value.items()) if isinstance(value, dict) else value)
        for name, value in parameters.items()
    }


def restored_parameters(plain: dict[str, Any]) -> dict[str, Any]:
    parameters = dict(plain)
    if isinstance(plain.get("class_weight"), list):
        parameters["class_weight"] = dict(plain["class_weight"])
    if plain.get("estimator") is not None:
        parameters["estimator"] = restored_parameters(plain["estimator"])
    return parameters
