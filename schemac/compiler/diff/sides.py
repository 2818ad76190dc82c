"""Planning the old schema's package and the new one's from one set of options."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...runtime.schema.errors import UsageError
from ...runtime.schema.matching import Match, match
from ..describing import describe
from ..diagnostics import CompileError, error
from ..frontends import read_schemas
from ..options import Options
from ..package import Package, plan_package
from ..passes.roots import Root, find_roots, matches_stem, matching_types
from ..passes.targets import parse_target
from ..tree import Schemas


def plan_sides(old: Path, new: Path, options: Options) -> tuple[Package, Package]:
    """An option may name a field as either side does, or one that only one has."""
    try:
        before = read_schemas([old], options.include)
    except CompileError:
        # A file out of version control has left its imports behind.
        before = read_schemas([old], [*options.include, new.parent])
    roots = _roots(before, read_schemas([new], options.include), options.root)
    joins = Options((), options.include, join=options.join)
    plain = [describe(plan_package(each, joins)).description for each in roots]
    forward = match(*plain)
    return (
        plan_package(roots[0], _translated(options, forward.reversed())),
        plan_package(roots[1], _translated(options, forward)),
    )


def _roots(
    old: Sequence[Schemas], new: Sequence[Schemas], name: str | None
) -> list[Root]:
    if name is None:
        # A copy called old.proto has lost the stem that chose its root.
        guesses = [find_roots(each, None)[0] for each in (new, old)]
        named = [e.product for e in guesses if matches_stem(e.product, e.path)]
        name = str(named[0].name) if named else None
    has = [bool(name and matching_types(each[0].products, name)) for each in (old, new)]
    return [
        find_roots(each, name if has_it or not any(has) else None)[0]
        for each, has_it in zip((old, new), has, strict=True)
    ]


def _translated(options: Options, found: Match) -> Options:
    """The options in the names of the match's new side."""

    def fields(text: str | None) -> list[str]:
        if text is None:
            return []
        for path in [text, *[f"{each}.{text}" for each in items]]:
            with contextlib.suppress(UsageError):
                found.new.find(path)
                return [text]
            with contextlib.suppress(UsageError):
                return found.translate(path)
        # Neither side has it, which planning will report.
        return [text]

    def target(text: str) -> list[str]:
        try:
            name, test = parse_target(text)
        except UsageError as problem:
            raise error(None, f"--target {text}: {problem}") from None
        tests = [test._replace(field=each) for each in fields(test.field)]
        return [f"{name}={each}" if name else str(each) for each in tests]

    def kind(text: str) -> list[str]:
        path, equals, kind = text.rpartition("=")
        return [f"{each}={kind}" for each in fields(path)] if equals else [text]

    # A path may also start from the item of `--each`, under either of its names.
    items: list[str] = []
    each = fields(options.each)
    items += [*each, *filter(None, [options.each])]
    group_by = next(iter(fields(options.group_by)), None)
    is_grouped = group_by or not options.group_by
    times = [new for text in options.time for new in fields(text)[:1]]
    return replace(
        options,
        target=tuple(new for text in options.target for new in target(text)),
        exclude=tuple(new for text in options.exclude for new in fields(text)),
        kinds=tuple(new for text in options.kinds for new in kind(text)),
        each=next(iter(each), None),
        group_by=group_by,
        time=tuple(times) if is_grouped else (),
    )
