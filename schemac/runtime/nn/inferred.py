"""The head for a target whose task the schema does not settle, so the labels must."""

import numpy as np

from ..data.batch import Examples
from ..schema.config import Config
from ..schema.errors import UsageError
from .heads import Binary, MultiClass, Regression
from .multilabel import MultiLabel


def are_two_classes(distinct: int, count: int) -> bool:
    """Of whole numbers, such as -1 and 1. A handful may have two values by chance."""
    return distinct == 2 and count >= 8


class Inferred(Regression):
    """For integers, or a key of several types. Calibration picks the task."""

    def __init__(self, config: Config, name: str, as_classes: bool = False) -> None:
        super().__init__(config, name)
        self.as_classes = as_classes

    def task(self, examples: Examples) -> str | None:
        """What the commonest type calls for."""
        if examples.table and self.name in examples.table.labels:
            task: str = examples.table.task_of(self.name)
            return MultiClass.__name__ if self.as_classes else task
        found = max(self.found(examples), key=lambda each: len(each.owners))
        if not len(found.owners):
            return None
        if self.as_classes or found.scalar.meaning in ("text", "bytes", "enum"):
            return (MultiLabel if found.crowded else MultiClass).__name__
        if found.crowded:
            raise UsageError(
                f"'{self.name}' is a list of numbers; if they are classes, compile "
                f"with --as '{self.name}=category'"
            )
        if found.scalar.meaning == "flag":
            return Binary.__name__
        labels = self.labels(examples).values
        is_whole = "int" in str(found.scalar.dtype) and not (labels % 1).any()
        is_pair = is_whole and are_two_classes(len(np.unique(labels)), len(labels))
        return (MultiClass if is_pair else Regression).__name__
