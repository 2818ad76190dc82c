"""The names that a generated package takes from the tools."""

from typing import Any

from ..imports import need
from .extras import optional


def find(name: str, package: str) -> Any:
    if name == "Dataset":
        return need("tools.train.dataset", name).dataset_class(package)
    if name == "Estimator":
        optional("sklearn", name, "scikit-learn")
        return need("tools.connect.estimator", name).estimator_class(package)
    return need("tools.connect.spark", name).score_dataframe
