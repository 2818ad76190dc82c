"""Applying the options to a copy of the tree."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from ...runtime.schema.errors import UsageError
from ...runtime.schema.paths import Step
from ...runtime.schema.spelling import spell
from ...runtime.schema.tests import Test
from ..diagnostics import Collector, CompileError, Position, error
from ..options import Options
from ..tree import Field, Form, Keyed, Kind, Product, Role, deep_copy, reachable
from . import examples
from .examples import Grouping
from .joins import joins_in, set_time, table_of
from .kinds import keyed_objection, objection, parse_kind
from .paths import Selection, find, from_root, isolate, select
from .targets import Target, check_test, parse_target, place_of, task_of


@dataclass(frozen=True)
class Annotated:
    record: Product
    # In the order of their names.
    targets: Sequence[Target]
    each: str | None
    grouping: Grouping | None
    time: tuple[str, str | None] | None


def annotate(root: Product, options: Options, keys: Sequence[str] = ()) -> Annotated:
    """`keys` are those of the tree's joins."""
    each = None
    if options.each is not None:
        with about(f"--each {options.each}"):
            each = examples.item_path(root, options.each)
            _refuse_joined(root, select(root, each), "an example")
    if options.time and options.group_by is None and not options.join:
        raise error(
            None,
            "--time orders the rows of a group or a join; add --group-by or --join",
        )
    if options.history and not options.join:
        raise error(None, "--history limits the rows of a join; add --join")
    annotator = _Annotator(root, each)
    problems = Collector()
    requests = []
    for option, path, apply in _requests(annotator, options, keys, root.position):
        with problems.catching(), about(option):
            requests.append((_turn(select(root, path, each)), option, path, apply))
    for _, option, path, apply in sorted(requests, key=lambda request: request[0]):
        with problems.catching(), about(option):
            apply(annotator.isolated(path))

    problems.raise_any()
    if each is not None:
        with about(f"--each {options.each}"):
            annotator.root = examples.single_out(annotator.root, each)

    targets = []
    for name, (place, test) in sorted(annotator.targets.items()):
        with problems.catching(), about(f"--target {name}"):
            selection = select(annotator.root, place, each)
            subject = annotator.subject(selection)[0]
            task = "Binary" if test else task_of(selection.path, subject.kind)
            targets.append(Target(name, test, task, subject))
    problems.raise_any()

    record, grouping, time = annotator.root, None, annotator.time
    if options.group_by is not None:
        group = examples.group_of(record, options.group_by)
        grouping, time = Grouping(group, options.group_by, *time or (None, None)), None
    return Annotated(record, targets, each, grouping, time)


def _refuse_joined(root: Product, selection: Selection, what: str) -> None:
    if joins_in(root) and (field := table_of(root, selection)[0]):
        raise error(
            field.position,
            f"{what} cannot come from the joined table '{field.name}'; compile that "
            "table's schema, and join this one to it",
        )


def _turn(selection: Selection) -> tuple[float, int]:
    """`Type.field` goes first, inner types before outer, so that copies inherit it."""
    if selection.start is None:
        return math.inf, 0
    return len(reachable([selection.start])), len(selection.route)


def _requests(
    annotator: "_Annotator", options: Options, keys: Sequence[str], position: Position
) -> Iterator[tuple[str, str, Callable[[Selection], None]]]:
    """Each option as it was typed, its FIELD, and what it does there."""
    for text in sorted(set(options.kinds)):
        path, equals, kind = text.rpartition("=")
        if not equals:
            raise error(position, f"--as {text}: expected FIELD=KIND")
        yield f"--as {text}", path, partial(annotator.read_as, kind)
    for text in sorted(set(options.exclude)):
        yield f"--exclude {text}", text, annotator.exclude
    for text in sorted(set(options.target)):
        try:
            name, test = parse_target(text)
        except UsageError as problem:
            raise error(position, f"--target {text}: {problem}") from None
        yield f"--target {text}", test.field, partial(annotator.add_target, name, test)
    if options.group_by is not None:
        yield f"--group-by {options.group_by}", options.group_by, annotator.group_by
    for text in keys:
        yield f"the key {text}", text, annotator.exclude
    for text in sorted(set(options.time)):
        yield f"--time {text}", text, annotator.order_by


@contextmanager
def about(option: str) -> Iterator[None]:
    try:
        yield
    except CompileError as problem:
        found = [
            replace(d, message=f"{option}: {d.message}") for d in problem.diagnostics
        ]
        raise CompileError(*found) from None


class _Annotator:
    def __init__(self, original: Product, each: str | None) -> None:
        self.root = deep_copy(original)
        # For each target's name: its field's path, and its test if it is derived.
        self.targets: dict[str, tuple[str, Test | None]] = {}
        # That of the record itself: its FIELD, and its unit.
        self.time: tuple[str, str | None] | None = None
        self._each = each
        # The kind given to each field at each place, to catch two that disagree.
        self._kinds: dict[object, Kind] = {}

    @property
    def _item(self) -> Sequence[Step[Field]]:
        return () if self._each is None else find(self.root, self._each).named[0].steps

    def isolated(self, path: str) -> Selection:
        self.root, _ = isolate(self.root, select(self.root, path, self._each))
        return select(self.root, path, self._each)

    def subject(self, selection: Selection) -> Sequence[Field | Keyed]:
        """What holds the options of a selection: its fields, or its key."""
        steps, path = selection.keyed, selection.path
        if not steps:
            return selection.fields
        last = max(i for i, step in enumerate(steps) if step.key is not None)
        entry = find(selection.owner, spell(steps[: last + 1]))
        # A path into a key's one value stands for the whole entry.
        is_whole = any(e.field is s.field for e in entry.scalars for s in path.scalars)
        steps = steps[: last + 1] if is_whole else steps
        text = spell(steps)
        field = selection.fields[0]
        if text not in field.keys:
            scalars = (entry if is_whole else path).scalars
            skipped = 0 if is_whole else len(selection.route)
            repeated = any(
                step.field.repeated and step.key is None
                for route in scalars
                for step in route.steps[skipped:]
            )
            field.keys[text] = Keyed(
                text, str(steps[-1].key or steps[-1].field.name), repeated
            )
        return [field.keys[text]]

    def exclude(self, selection: Selection) -> None:
        for each in self.subject(selection):
            # `Type.field` may have made it a target, which is not encoded either.
            if each.role is Role.INPUT:
                each.role = Role.EXCLUDED

    def add_target(self, name: str | None, test: Test, selection: Selection) -> None:
        check_test(selection.path, test)
        _refuse_joined(self.root, selection, "a target")
        place = place_of(self.root, selection, self._item, is_tested=name is not None)
        target = place, None if name is None else test._replace(field=place)
        if self.targets.setdefault(name or place, target) != target:
            raise error(selection.fields[0].position, "another target has this name")
        for each in self.subject(selection):
            each.role = Role.TARGET

    def group_by(self, selection: Selection) -> None:
        _refuse_joined(self.root, selection, "a group's key")
        examples.check_single(self.root, selection.path, self._item, "a key")
        self.exclude(selection)

    def order_by(self, selection: Selection) -> None:
        path, (join, count) = selection.path, table_of(self.root, selection)
        steps = from_root(self.root, path.named[0])
        examples.check_single(self.root, path, steps[:count] or self._item, "a time")
        for each in self.subject(selection):
            kind = each.kind
            if not kind or kind.name != "timestamp":
                kind = examples.time_kind(selection.path)
            each.kind = each.kind or kind
            unit = None if kind.argument is None else str(kind.argument)
        if join:
            choice = path.named[1:] and steps[-1].field.choice_name
            way = [spell(steps[count:-1]), choice] if choice else [spell(steps[count:])]
            set_time(join, ".".join(filter(None, way)), unit)
        elif self.time:
            raise error(
                steps[-1].field.position, f"the time is '{self.time[0]}' already"
            )
        else:
            self.time = path.text, unit

    def read_as(self, text: str, selection: Selection) -> None:
        first = selection.fields[0]
        kind = parse_kind(text, first)
        if selection.keyed:
            (keyed,) = suited = self.subject(selection)
            assert isinstance(keyed, Keyed)
            if reason := keyed_objection(kind, keyed, selection.path):
                raise error(
                    first.position, f"'{keyed.path}' cannot be read so: {reason}"
                )
        else:
            suited = [each for each in selection.fields if not objection(kind, each)]
        holds_values = first.child and first.child.form is not Form.RECORD
        if not suited and holds_values and self._suits_values(kind, first):
            self.read_as(text, self._values_of(selection))
        elif not suited:
            reason = objection(kind, first)
            raise error(first.position, f"'{first.label}' cannot be read so: {reason}")
        for each in suited:
            if kind.name == "sequence":
                each.ordered = True
            elif self._kinds.setdefault((each, selection.start), kind) != kind:
                raise error(first.position, f"it is already read as {each.kind}")
            else:
                each.kind = kind
            if each.ordered and each.kind and each.kind.leaf.reads_list:
                raise error(
                    first.position, f"it cannot be a {each.kind.name} and a sequence"
                )
            if isinstance(each, Keyed):
                each.scalars = [route.scalar for route in selection.path.scalars]

    def _suits_values(self, kind: Kind, holder: Field) -> bool:
        assert holder.child is not None
        return kind.name != "sequence" or any(f.repeated for f in holder.child.fields)

    def _values_of(self, selection: Selection) -> Selection:
        """For a map, or a list of lists, the field that holds its values."""
        holder = selection.fields[0]
        assert holder.child is not None
        values = holder.child.fields[holder.child.is_entry :]
        route = [*selection.route, Step(holder)]
        path = find(holder.child, values[0].choice_name or values[0].label)
        inner = Selection(selection.start, route, holder.child, values, path)
        self.root, inner = isolate(self.root, inner)
        return inner
