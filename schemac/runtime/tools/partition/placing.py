"""Which partitions need each row, worked out in the engine from keys alone.

Table number N has `rowsN`, with each row's key and size. `linksN` has the keys by which
the rows of its parent hold it. The records are table 0.
"""

from .engine import Engine

# Beyond so many copies of a table, records are partitioned by the key that they share.
_MOST_COPIES = 4
# The number of each table, with that of one which it holds; parents first.
Links = list[tuple[int, int]]


def weigh(engine: Engine, links: Links, own: int) -> None:
    """Make a table's `weights`: by key, the bytes of its rows and all they hold."""
    parts = [f"from rows{own}"]
    for child in (child for parent, child in links if parent == own):
        # Rows of one key share what they hold.
        _make(
            engine,
            f"pairs{child}",
            f"select r.key, l.key as held from links{child} l "
            f"join rows{own} r using (id)",
            "select distinct * from {}",
            f"select p.key, bytes from {{}} p join weights{child} w on w.key = held",
        )
        parts.append(f"select null, key, bytes from pairs{child}")
    engine.run(
        f"create or replace table weights{own} as "
        "select key, min(id) as first, sum(bytes::double) as bytes "
        f"from ({' union all '.join(parts)}) group by key"
    )


def gather_sharers(engine: Engine, links: Links) -> bool:
    """Keep records together that share long histories, which each would else copy."""

    def total(table: str) -> float:
        return float(engine.rows(f"select coalesce(sum(bytes), 0) from {table}")[0][0])

    copied = {c: total(f"pairs{c}") - total(f"weights{c}") for p, c in links if not p}
    child = max(copied, key=copied.__getitem__, default=0)
    if not child or copied[child] < _MOST_COPIES * (
        total("rows0") + total(f"weights{child}")
    ):
        return False
    engine.run(
        f"create table shared as select id, min(key) as held "
        f"from links{child} group by id"
    )
    engine.run(
        "create or replace table rows0 as select id, coalesce(held, key) as key, bytes "
        "from rows0 left join shared using (id)"
    )
    weigh(engine, links, 0)
    return True


def place(engine: Engine, links: Links, size: int) -> None:
    """Make each table's `places`: its rows, with each partition that needs them."""
    # In order of first appearance, which is that of the examples.
    engine.run("create table ordered as from weights0 order by first")
    engine.run(
        "create table parts0 as select key, floor((sum(bytes) over "
        "(rows unbounded preceding) - bytes) / ?)::bigint as part from ordered",
        size,
    )
    for parent, number in [(None, 0), *links]:
        if parent is not None:
            pairs = (
                f"select key, part from links{number} join places{parent} using (id)"
            )
            _make(engine, f"parts{number}", pairs, "select distinct * from {}")
        rows = f"select id, part from rows{number} join parts{number} using (key)"
        _make(engine, f"places{number}", rows, "from {} order by id")


def _make(engine: Engine, table: str, *steps: str) -> None:
    """In a step, {} is the result so far. Run together, they would share the memory."""
    for step in steps:
        engine.run(f"create or replace table {table} as {step.format(table)}")
