"""The order in which types are computed: children first, and each cycle together."""

from collections.abc import Iterator

from ..diagnostics import error
from ..tree import Field, Product, reachable


def stages(root: Product) -> list[list[Product]]:
    """Strongly connected components, by Tarjan's method.

    Within one, a type comes after those that it holds, unless that closes a cycle.
    """
    entered: dict[Product, int] = {root: 0}
    lowest: dict[Product, int] = {root: 0}
    finished: list[Product] = []
    placed: set[Product] = set()
    found: list[list[Product]] = []
    path: list[tuple[Product, Iterator[Product]]] = [(root, root.children())]
    while path:
        product, children = path[-1]
        child = next(children, None)
        if child is None:
            path.pop()
            finished.append(product)
            if lowest[product] == entered[product]:
                found.append([p for p in finished if entered[p] >= entered[product]])
                placed.update(found[-1])
                del finished[-len(found[-1]) :]
            if path:
                parent = path[-1][0]
                lowest[parent] = min(lowest[parent], lowest[product])
        elif child not in entered:
            entered[child] = lowest[child] = len(entered)
            path.append((child, child.children()))
        elif child not in placed:
            lowest[product] = min(lowest[product], entered[child])
    return found


def refuse_endless(root: Product) -> None:
    """An Avro record that must contain itself has no finite value."""
    endless = dict.fromkeys(reachable([root]))

    def can_end(field: Field) -> bool:
        return field.optional or field.repeated or field.child not in endless

    def has_way_out(field: Field, product: Product) -> bool:
        if not field.choice:
            return can_end(field)
        return any(can_end(f) for f in product.fields if f.choice == field.choice)

    while ending := [p for p in endless if all(has_way_out(f, p) for f in p.fields)]:
        for product in ending:
            del endless[product]
    for product in reversed(endless):
        field = next(each for each in product.fields if not can_end(each))
        message = f"{product.name} never ends: '{field.label}' must be able to be null"
        raise error(field.position, message)
