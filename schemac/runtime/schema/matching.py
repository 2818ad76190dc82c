"""Matching an old description to a new one. `Model.load` and `schemac diff` use this.

Types are matched by walking both schemas from the root, so their names are free to
change. No NumPy here.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from .changes import Effect, compare, pair_fields, resembles
from .description import DescribedField, DescribedType, Description
from .paths import PathError, Route, Step, short_name
from .spelling import spell

Types = tuple[DescribedType, DescribedType]


class Verdict(enum.IntEnum):
    """What a change means for the old checkpoint."""

    # It predicts the same on old records.
    LOADS = 0
    # It would predict otherwise.
    MIGRATE = 1
    # Its predictions would mean nothing.
    RETRAIN = 2


@dataclass(frozen=True)
class Change:
    # `Type.field`, a type, or an option.
    subject: str
    # Empty for a field that is as it was.
    findings: Sequence[str]
    verdict: Verdict = Verdict.LOADS

    def __str__(self) -> str:
        return f"{self.subject}: {'; '.join(self.findings)}"


@dataclass(frozen=True, kw_only=True)
class Link(Change):
    """A field on either side, or on both."""

    owners: Types
    old: DescribedField | None
    new: DescribedField | None
    effect: Effect = Effect.SAME
    # Whether the new field takes the weights of the old.
    keeps: bool = False


@dataclass
class Match:
    old: Description
    new: Description
    is_related: bool = True
    links: list[Link] = field(default_factory=list)
    # The changes that are not one field's.
    others: list[Change] = field(default_factory=list)
    # For each new type and target that takes weights, whose they are.
    types: dict[DescribedType, DescribedType] = field(default_factory=dict)
    targets: dict[str, str] = field(default_factory=dict)

    @property
    def changes(self) -> list[Change]:
        # The copies of a type change alike.
        every = [each for each in (*self.others, *self.links) if each.findings]
        return list({(str(each), each.verdict): each for each in every}.values())

    @property
    def verdict(self) -> Verdict:
        return max((each.verdict for each in self.changes), default=Verdict.LOADS)

    def reversed(self) -> Match:
        """For following a path from the new schema to the old."""
        links = [
            replace(each, owners=each.owners[::-1], old=each.new, new=each.old)
            for each in self.links
        ]
        return Match(self.new, self.old, self.is_related, links)

    def follow(self, text: str, within: Types | None = None) -> list[Link]:
        """The links on the way to an old FIELD's values; none if it leads nowhere."""
        path = self.old.find(text, within and within[0])
        ways = [self._ways(route, within) for route in (*path.named, *path.scalars)]
        return [link for w in ways for way in w for link in way] if all(ways) else []

    def translate(self, text: str, within: Types | None = None) -> list[str]:
        """What an old FIELD is called now: it may be several, or gone."""
        texts, fields = [], set()
        for route in self.old.find(text, within and within[0]).named:
            for way in self._ways(route, within):
                keys = [step.key for step in route.steps]
                steps = [
                    Step(e.new, k) for e, k in zip(way, keys, strict=True) if e.new
                ]
                start = (
                    f"{way[0].owners[1].name}." if route.start and not within else ""
                )
                texts.append(start + spell(steps))
                fields.add(steps[-1].field)
        try:
            named = self.new.find(text, within and within[1]).named
        except PathError:
            named = []
        is_valid = fields and fields <= {route.field for route in named}
        return [text] if is_valid else list(dict.fromkeys(texts))

    def _ways(
        self, route: Route[DescribedField], within: Types | None
    ) -> list[list[Link]]:
        starts = [
            within or (self.old.types[self.old.root], self.new.types[self.new.root])
        ]
        if route.start and not within:
            owners = [e.owners for e in self.links if e.owners[0] is route.start]
            starts = list(dict.fromkeys(owners))
        ways = []
        for _, owner in starts:
            way: list[Link] = []
            place: DescribedType | None = owner
            for step in route.steps:
                found = (e for e in self.links if e.old is step.field)
                link = next((e for e in found if e.owners[1] is place), None)
                if link is None or link.new is None:
                    break
                way.append(link)
                place = link.new.child
            else:
                ways.append(way)
        return ways


def match(old: Description, new: Description) -> Match:
    found = Match(old, new)
    roots = old.types[old.root], new.types[new.root]
    if reason := _unrelated(*roots):
        found.is_related = False
        found.others.append(Change("the root", [reason], Verdict.RETRAIN))
        return found
    if roots[0].name != roots[1].name:
        found.others.append(Change("the root", [f"renamed from {roots[0].name}"]))
    starts = [roots]
    if old.group and new.group:
        starts.append((old.types[old.group], new.types[new.group]))

    # Where several old types became one, only one can give it its weights.
    sources = {after: before for before, after in starts}
    for before, after in sorted(_walk(starts, _is_read_alike), key=_is_renamed):
        sources.setdefault(after, before)

    def gives_weights(old: DescribedField, new: DescribedField) -> bool:
        is_source = new.child is not None and sources.get(new.child) is old.child
        return is_source and _is_read_alike(old, new)

    found.types = {after: before for before, after in _walk(starts, gives_weights)}
    pairs = _walk(starts, _holds_alike)
    for owners in pairs:
        found.links += _field_links(owners, found.types)
    for owners in pairs:
        if found.types.get(owners[1]) is owners[0]:
            found.links += list(_key_links(owners, found))
    found.others += [*_match_examples(found), *_match_targets(found)]
    return found


def _unrelated(old: DescribedType, new: DescribedType) -> str | None:
    languages = [
        "Protobuf" if each.fields[0].number else "Avro or JSON"
        for each in (old, new)
        if each.fields
    ]
    if len(set(languages)) > 1:
        return f"it was {languages[0]}, and is {languages[1]}"
    if not resembles(old, new):
        return f"it was {old.name}, which has little in common with {new.name}"
    return None


def _is_renamed(types: Types) -> tuple[bool, bool]:
    return types[0].table != types[1].table, types[0].name != types[1].name


def _is_kept(old: DescribedField, new: DescribedField) -> bool:
    return all(effect is not Effect.REPLACED for effect, _ in compare(old, new))


def _is_read_alike(old: DescribedField, new: DescribedField) -> bool:
    return bool(old.reading and new.reading) and _is_kept(old, new)


def _holds_alike(old: DescribedField, new: DescribedField) -> bool:
    assert old.child and new.child
    return _is_kept(old, new) or resembles(old.child, new.child)


def _walk(
    starts: Sequence[Types], follow: Callable[[DescribedField, DescribedField], bool]
) -> list[Types]:
    """The pairs of types that corresponding fields lead to, nearest first."""
    found, seen = list(starts), set(starts)
    for owners in found:
        for new, old in pair_fields(*owners).items():
            if not (old.child and new.child) or (old.child, new.child) in seen:
                continue
            if follow(old, new):
                seen.add((old.child, new.child))
                found.append((old.child, new.child))
    return found


def _field_links(
    owners: Types, sources: dict[DescribedType, DescribedType]
) -> list[Link]:
    pairs, links = pair_fields(*owners), []
    has_weights = sources.get(owners[1]) is owners[0]
    for new in owners[1].fields:
        old = pairs.get(new)
        added = [(Effect.SAME, f"added, as {new.type_text}")]
        compared = list(compare(old, new)) if old else added
        if has_weights and old and new.child and _is_read_alike(old, new):
            source = sources[new.child]
            shared = Effect.REPLACED, f"now shares the weights of {source.table}"
            compared += [shared] * (source is not old.child)
        effect = max((each for each, _ in compared), default=Effect.SAME)
        links.append(_link(owners, old, new, [text for _, text in compared], effect))
    gone = [each for each in owners[0].fields if each not in pairs.values()]
    links += [_link(owners, each, None, ["removed"], Effect.SAME) for each in gone]
    if has_weights:
        return links
    # Any loss is put down to the field that leads here.
    return [replace(each, verdict=Verdict.LOADS, keeps=False) for each in links]


def _link(
    owners: Types,
    old: DescribedField | None,
    new: DescribedField | None,
    findings: list[str],
    effect: Effect,
) -> Link:
    before, after = old.reading if old else None, new.reading if new else None
    if old and new and before != after and effect is not Effect.REPLACED:
        findings = [*findings, _reading_change(before, after)]
    keeps = bool(before) and before == after and effect is not Effect.REPLACED
    is_lossy = before and not (keeps and effect is Effect.SAME)
    named = new or old
    assert named is not None
    return Link(
        f"{short_name(owners[1].name)}.{named.label}",
        findings,
        Verdict.MIGRATE if is_lossy else Verdict.LOADS,
        owners=owners,
        old=old,
        new=new,
        effect=effect,
        keeps=keeps,
    )


def _reading_change(before: str | None, after: str | None) -> str:
    if before and after:
        return f"was read as {before}, and is read as {after}"
    return "now an input" if after else "no longer an input"


def _key_links(owners: Types, found: Match) -> Iterator[Link]:
    """A key that leaves its bag, or goes back into it, changes what the bag holds."""
    unmatched = {each.name: each for each in owners[1].keys}
    for old in owners[0].keys:
        way = found.follow(old.name, owners)
        new = unmatched.pop([*found.translate(old.name, owners), ""][0], None)
        if new:
            effect = max((each.effect for each in way), default=Effect.REPLACED)
            yield _link(owners, old, new, ["its values changed"] * bool(effect), effect)
        else:
            link = _link(owners, old, None, ["no longer apart"], Effect.REPLACED)
            is_in_bag = way and way[0].keeps
            yield replace(link, verdict=Verdict.MIGRATE) if is_in_bag else link
    for new in unmatched.values():
        holder = found.new.find(new.name, owners[1]).named[0].steps[0].field
        was_in_bag = any(each.keeps and each.new is holder for each in found.links)
        link = _link(owners, None, new, ["now apart from its bag"], Effect.SAME)
        yield replace(link, verdict=Verdict.MIGRATE) if was_in_bag else link


def _names_the_same(found: Match, old: str, new: str) -> bool:
    def places(text: str) -> set[object]:
        routes = found.new.find(text).named
        return {(r.field, *(s.key for s in r.steps if s.key)) for r in routes}

    return any(places(text) <= places(new) for text in found.translate(old))


def _match_examples(found: Match) -> Iterator[Change]:
    for flag in sorted({*found.old.examples, *found.new.examples}):
        old, new = found.old.examples.get(flag), found.new.examples.get(flag)
        if not (old and new and _names_the_same(found, old, new)):
            finding = f"was {old or 'not set'}, and is {new or 'not set'}"
            yield Change(flag, [finding], Verdict.RETRAIN)


def _match_targets(found: Match) -> Iterator[Change]:
    unmatched = dict(found.old.targets)
    for name, new in found.new.targets.items():
        subject = f"--target {name}"
        same = [
            earlier
            for earlier, old in unmatched.items()
            if old.test == new.test and _names_the_same(found, old.field, new.field)
        ]
        if not same:
            finding = "means something else" if unmatched.pop(name, None) else "added"
            yield Change(subject, [finding], Verdict.RETRAIN)
            continue
        earlier = name if name in same else same[0]
        old = unmatched.pop(earlier)
        way = found.follow(old.field)
        effect = max((each.effect for each in way), default=Effect.REPLACED)
        if old.task != new.task or effect is Effect.REPLACED:
            yield Change(subject, ["its type or task changed"], Verdict.RETRAIN)
            continue
        found.targets[name] = earlier
        if effect:
            yield Change(subject, ["its values changed"], Verdict.MIGRATE)
        elif name != earlier:
            yield Change(subject, [f"renamed from {earlier}"])
    for name in unmatched:
        yield Change(f"--target {name}", ["removed"], Verdict.MIGRATE)
