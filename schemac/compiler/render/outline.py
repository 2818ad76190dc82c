"""The tree as `schemac inspect` prints it. Each type is opened once."""

from ...runtime.schema.errors import counted
from ...runtime.tools.display.text import table
from ..package import Package
from ..passes.kinds import kind_of
from ..tree import Field, Form, Keyed, Map, Product, Role

_TASKS = {
    "Binary": "binary",
    "MultiClass": "multi-class",
    "MultiLabel": "multi-label",
    "Regression": "regression",
    "Inferred": "task from the data",
}
_WIDEST_TREE = 60


def summary(package: Package) -> str:
    fields = len(package.fields)
    return f"{counted(len(package.products), 'type')}, {counted(fields, 'field')}"


def outline(package: Package) -> str:
    root = package.root
    tasks = {target.subject: _TASKS[target.task] for target in package.targets}
    title = f"{root.name} ({summary(package)})"
    rows = [_across(title, str(root.position), _note(root.doc))]
    opened = {root}
    # Each is a field, the lines that lead to it, and the types around it.
    pending = _branches(root, "", (root,))
    while pending:
        field, lead, around = pending.pop()
        shape, reading, child = _shape(field), _reading(field, tasks), field.child
        below = lead.replace("├──", "│  ").replace("└──", "   ")
        if child in around:
            shape += " (recursive)"
        elif child in opened:
            shape += " (as above)"
        elif child and field.role is Role.INPUT:
            opened.add(child)
            pending += _branches(child, below, (*around, child))
        rows.append(_row(f"{lead}{field.label}: {shape}", reading, _note(field.doc)))
        for path, keyed in sorted(field.keys.items()):
            rows.append(_row(f"{below}{path}", _reading(keyed, tasks)))
    return "\n".join(table(rows, "<<<"))


def _row(tree: str, *cells: str) -> list[str]:
    """One long name must not push every line's columns aside."""
    return [tree, *cells] if len(tree) <= _WIDEST_TREE else _across(tree, *cells)


def _across(*cells: str) -> list[str]:
    return ["  ".join(filter(None, cells))]


def _note(doc: str) -> str:
    return f"# {doc.splitlines()[0]}" if doc else ""


def _branches(
    product: Product, lead: str, around: tuple[Product, ...]
) -> list[tuple[Field, str, tuple[Product, ...]]]:
    return [
        (field, lead + ("└── " if field is product.fields[-1] else "├── "), around)
        for field in reversed(product.fields)
    ]


def _shape(field: Field) -> str:
    if field.child:
        name = field.child.name.short if field.child.form is Form.RECORD else "values"
    else:
        assert field.leaf is not None
        scalar, enum = field.leaf.scalar, field.leaf.enum
        name = (
            f"enum {enum.name.short}"
            if enum
            else scalar.name.removeprefix("unchecked-")
        )
    if field.holds_example and field.repeated:
        name = f"each {name}"
    elif isinstance(field.node, Map):
        name = "map"
    elif field.repeated:
        name = f"{'sequence' if field.ordered else 'bag'} of {name}"
    if join := field.join:
        return f"{name}, joined on {join.theirs}" + f" by {join.time}" * bool(join.time)
    if field.choice:
        return f"{name}, choice {field.choice.name}"
    return f"optional {name}" if field.optional else name


def _reading(field: Field | Keyed, tasks: dict[Field | Keyed, str]) -> str:
    if field.role is Role.TARGET:
        return f"TARGET, {tasks[field]}" if field in tasks else "excluded"
    if field.role is Role.EXCLUDED:
        return "excluded"
    return str(kind_of(field)) if isinstance(field, Keyed) or field.leaf else ""
