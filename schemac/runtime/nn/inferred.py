"""The head for a target whose task the schema does not settle, so the labels must."""

from ..data.batch import Examples
from ..schema.config import Config
from ..schema.errors import UsageError
from .heads import Binary, MultiClass, Regression
from .multilabel import MultiLabel


class Inferred(Regression):
    """For a key that may hold several types. Calibration puts another in its place."""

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
        return (Binary if found.scalar.meaning == "flag" else Regression).__name__
