"""Heads whose task the schema does not settle, so that the labels must."""

from ..config import Config
from ..errors import UsageError
from ..examples.examples import Examples
from ..examples.tables import LabelKind
from .classifiers import MultiClass, MultiLabel
from .heads import Binary, Head, Regression

TASKS: dict[str, type[Head]] = {
    each.__name__: each for each in (Binary, MultiClass, MultiLabel, Regression)
}
COLUMN_TASKS: dict[LabelKind, str] = {
    "binary": "Binary",
    "number": "Regression",
    "category": "MultiClass",
}


class Inferred(Regression):
    """For a key that may hold several types. Calibration puts another in its place."""

    def __init__(self, config: Config, name: str, as_classes: bool = False) -> None:
        super().__init__(config, name)
        self.as_classes = as_classes

    def has_labels(self, examples: Examples) -> bool:
        return self.task(examples) is not None

    def task(self, examples: Examples) -> str | None:
        """What the commonest type calls for; None if no example has a label."""
        if examples.table and self.name in examples.table.labels:
            kind = "category" if self.as_classes else examples.table.kind_of(self.name)
            return COLUMN_TASKS[kind]
        found = max(self.found(examples), key=lambda each: len(each.owners))
        meaning = found.scalar.meaning
        if not len(found.owners):
            return None
        if self.as_classes or meaning in ("text", "bytes", "enum"):
            return "MultiLabel" if found.crowded else "MultiClass"
        if found.crowded:
            raise UsageError(
                f"'{self.name}' is a list of numbers; if they are classes, compile "
                f"with --as '{self.name}=category'"
            )
        return "Binary" if meaning == "flag" else "Regression"
