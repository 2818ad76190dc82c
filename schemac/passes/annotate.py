"""Applying `--target`, `--exclude` and `--as` to a copy of the tree."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ..diagnostics import Collector, CompileError, error
from ..options import Options
from ..tree import Form, Kind, Product, Role, deep_copy
from .kinds import objection, parse_kind
from .paths import Selection, isolate, select
from .targets import Target, place_of, task_of


def annotate(root: Product, options: Options) -> tuple[Product, list[Target]]:
    """The new root, and the targets in the order of their names."""
    annotator = _Annotator(deep_copy(root))
    # Each request is an option as it was typed, its FIELD, and what it does there.
    requests: list[tuple[str, str, Callable[[Selection], None]]] = []
    for text in sorted(set(options.kinds)):
        path, equals, kind = text.rpartition("=")
        if not equals:
            raise error(root.position, f"--as {text}: expected FIELD=KIND")
        requests.append((f"--as {text}", path, partial(annotator.read_as, kind)))
    for text in sorted(set(options.exclude)):
        requests.append((f"--exclude {text}", text, annotator.exclude))
    for text in sorted(set(options.target)):
        requests.append((f"--target {text}", text, annotator.add_target))

    # `Type.field` goes first, so that the copies which paths make inherit it.
    problems = Collector()
    for everywhere in (True, False):
        for option, path, apply in requests:
            with problems.catching(), _about(option):
                if (select(root, path).route is None) == everywhere:
                    apply(annotator.isolated(path))

    targets = []
    for name in sorted(annotator.target_paths):
        with problems.catching(), _about(f"--target {name}"):
            (field,) = select(annotator.root, name).fields
            targets.append(Target(name, field, task_of(field)))
    problems.raise_any()
    return annotator.root, targets


@contextmanager
def _about(option: str) -> Iterator[None]:
    try:
        yield
    except CompileError as problem:
        found = [
            replace(d, message=f"{option}: {d.message}") for d in problem.diagnostics
        ]
        raise CompileError(*found) from None


class _Annotator:
    def __init__(self, root: Product) -> None:
        self.root = root
        self.target_paths: set[str] = set()
        # The kind given to each field at each place, to catch two that disagree.
        self._kinds: dict[object, Kind] = {}

    def isolated(self, path: str) -> Selection:
        self.root, selection = isolate(self.root, select(self.root, path))
        return selection

    def exclude(self, selection: Selection) -> None:
        for field in selection.fields:
            # `Type.field` may have made it a target, which is not encoded either.
            if field.role is Role.INPUT:
                field.role = Role.EXCLUDED

    def add_target(self, selection: Selection) -> None:
        self.target_paths.add(place_of(self.root, selection))
        selection.fields[0].role = Role.TARGET

    def read_as(self, text: str, selection: Selection) -> None:
        first = selection.fields[0]
        kind = parse_kind(text, first)
        suited = [each for each in selection.fields if not objection(kind, each)]
        if not suited and first.child and first.child.form is not Form.RECORD:
            self.read_as(text, self._values_of(selection))
        elif not suited:
            reason = objection(kind, first)
            raise error(first.position, f"'{first.label}' cannot be read so: {reason}")
        for field in suited:
            if kind.name == "sequence":
                field.ordered = True
            elif self._kinds.setdefault((field, selection.route is None), kind) != kind:
                raise error(field.position, f"it is already read as {field.kind}")
            else:
                field.kind = kind
            if field.ordered and field.kind and field.kind.name == "vector":
                raise error(field.position, "it cannot be a vector and a sequence")

    def _values_of(self, selection: Selection) -> Selection:
        """For a map, or a list of lists, the field that holds its values."""
        holder = selection.fields[0]
        assert holder.child is not None
        route = None if selection.route is None else [*selection.route, holder]
        values = holder.child.fields[holder.child.form is Form.ENTRY :]
        self.root, selection = isolate(
            self.root, Selection(route, holder.child, values)
        )
        return selection
