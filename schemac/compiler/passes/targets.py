"""`--target`: the one place that a target names, and the task that its type picks."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...runtime.schema.errors import UsageError
from ...runtime.schema.paths import Path, PathError, Step
from ...runtime.schema.spelling import spell
from ...runtime.schema.tests import Test, check, parse_test
from ..diagnostics import error
from ..tree import Field, Keyed, Kind, Product
from .kinds import default_kind
from .paths import Selection, from_root

Task = Literal["Binary", "MultiClass", "MultiLabel", "Regression", "Inferred"]
_DERIVED = re.compile(r"\s*([^=!<>\[]+?)\s*=(?![=<>])(.*)", re.DOTALL)


@dataclass(frozen=True)
class Target:
    # The name of the output. Unless there is a test, it is also the field's path.
    name: str
    test: Test | None
    task: Task
    subject: Field | Keyed

    @property
    def may_be_nested(self) -> bool:
        """Whether its path may have several steps, apart from those of `--each`."""
        path = self.test.field if self.test else self.name
        return "." in path or "[" in path


def parse_target(text: str) -> tuple[str | None, Test]:
    """A derived target's name and test; or for a plain one, None and its field."""
    if derived := _DERIVED.fullmatch(text):
        return derived[1], parse_test(derived[2])
    test = parse_test(text)
    if test.operator:
        raise UsageError(f"a test needs a name to be a target, as in 'NAME={text}'")
    return None, test


def place_of(
    root: Product, selection: Selection, item: Sequence[Step[Field]], is_tested: bool
) -> str:
    """The path of a target, which must hold one label for each example."""
    path = selection.path
    first = path.named[0]
    if len(path.named) > 1 and not (is_tested or selection.keyed):
        names = " or ".join(each.label for each in selection.fields)
        raise error(first.field.position, f"this is a choice; name one branch: {names}")
    steps = from_root(root, first)
    labels = [(step.field.label, step.key) for step in steps]
    own = [(step.field.label, step.key) for step in item]
    lists = [
        index
        for index, step in enumerate(steps[:-1], 1)
        if step.field.repeated and step.key is None and labels[:index] != own[:index]
    ]
    if lists:
        items = spell(steps[: lists[-1]])
        advice = "use" if item else "add"
        raise error(
            steps[lists[0] - 1].field.position,
            f"the target is inside the list '{items}', so an example has many labels; "
            f"to make one of each item, {advice} --each {shlex.quote(items)}",
        )
    if len(labels) <= len(own) and labels == own[: len(labels)]:
        raise error(first.field.position, "it holds the examples of --each")
    if first.start is None:
        return path.text
    prefix = spell(steps[: len(steps) - len(first.steps)])
    own_text = spell(first.steps)
    if len(path.named) > 1:
        own_text = own_text.removesuffix(first.field.label)
        own_text += str(first.field.choice_name)
    return f"{prefix}.{own_text}".lstrip(".")


def check_test(path: Path[Field], test: Test) -> None:
    try:
        check(path, test)
    except PathError as problem:
        raise error(problem.place.position, str(problem)) from None


def task_of(path: Path[Field], given: Kind | None) -> Task:
    position = path.named[0].field.position
    if not path.scalars:
        is_null = path.named[0].field.leaf is not None
        reason = (
            "it is always null" if is_null else "it must be a scalar or a list of them"
        )
        raise error(position, f"this cannot be a target: {reason}")
    route = path.scalars[0]
    repeated = any(each.field.repeated for each in path.scalars)
    if len(path.scalars) > 1 or (repeated and route.is_unwrapped):
        if given is None or given.name in ("category", "text"):
            return "Inferred"
        repeated = given.name != "number"
    kind = (given or default_kind(route.scalar)).name
    if kind in ("category", "text") and repeated:
        return "MultiLabel"
    if kind in ("category", "text"):
        is_flag = route.scalar.meaning == "flag" and not given
        return "Binary" if is_flag else "MultiClass"
    if kind == "number" and not repeated:
        # Only the labels show whether integers are amounts or two classes.
        is_whole = "int" in str(route.scalar.dtype)
        return "Inferred" if is_whole and not given else "Regression"
    what, advice = "a time", "number"
    if repeated:
        what = "a list of times" if kind == "timestamp" else "a list of numbers"
        advice = "category"
    raise error(
        position, f"{what} cannot be a target as it is; try --as FIELD={advice}"
    )
