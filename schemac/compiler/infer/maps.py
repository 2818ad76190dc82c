"""Telling the keys that are data from those that are names."""

import re
from collections import Counter
from collections.abc import Collection

from .shapes import REST, Record, Shape

MOST_KEYS = 10_000
_DATA = re.compile(
    r"""[-+v^~]?\d[-\d.,:/_ TZ+]*                  # numbers, times, addresses
    |v?\d+\.\d+\.\d+\S*                            # versions
    |(\w+[-_:])?(?=.*\d)[\da-f]{8}[-\da-f]{4,}     # hashes and UUIDs
    |[a-z]+[-_:]?\d{4}[-_]?\d+                     # ids such as CVE-2024-1234
    |\S+@\S+\.\w+|[-\w.]+\.(com|org|net|edu|gov|io|[a-z]{2}\.[a-z]{2})(:\d+)?
    |[.~]*/.*|\S+/\S*[/.]\S+|[a-z]:\\.*            # paths and URLs
    """,
    re.VERBOSE | re.IGNORECASE,
)


def map_keys(record: Record, is_root: bool) -> list[str]:
    """Those of its keys that belong in a map. A schema's own never do."""
    new = {k: v for k, v in record.fields.items() if k is not REST and v.schema is None}
    counts = {key: each.count for key, each in new.items()}
    rare = [k for k, n in counts.items() if n == 1 or 5 * n < record.count]
    if len(record.fields) > MOST_KEYS and REST in record.fields:
        keys = rare if len(rare) > len(new) / 2 else list(new)
        # Among so many, a few of another type are fields beside the map.
        odd = set(keys) - _alike(new, keys)
        return [k for k in keys if k not in odd or len(odd) > 100]
    if record.is_named:
        return []

    def is_data(key: str) -> bool:
        is_column = len(key) < 5 and 1 < record.count == counts[key]
        return len(key) < 2000 and not is_column and bool(_DATA.fullmatch(key))

    keys = list(filter(is_data, new))
    keys = keys if len(keys) > 1 or len(keys) == len(new) else []
    if _are_open_ended(new, rare, record.count):
        keys = list(dict.fromkeys(keys + rare))
    # A map's most frequent keys are like its others.
    is_whole = not is_root and len(keys) > len(new) / 2
    return list(new) if is_whole and len(_alike(new, new)) == len(new) else keys


def _are_open_ended(fields: dict[str, Shape], rare: list[str], objects: int) -> bool:
    if len(rare) < 8:
        return False
    is_alike = len(_alike(fields, rare)) >= 0.9 * len(rare)
    # With few objects every key is rare, so only values with a structure are a sign.
    are_records = is_alike and all(fields[key].inner() for key in rare)
    if objects < 2:
        return are_records
    # Keys that were seen once show that more will come.
    once = sum(fields[key].count == 1 for key in rare)
    if is_alike:
        is_growing = 3 * once >= len(rare) and (are_records or len(rare) >= 16)
        return is_growing or len(rare) >= 100
    return once >= max(100, len(rare) / 2) or len(rare) >= 1000


def _alike(fields: dict[str, Shape], keys: Collection[str]) -> set[str]:
    """The keys whose values are of the commonest sort, or are empty."""
    sorts = {key: fields[key].sorts() for key in keys}
    usual = Counter(filter(None, sorts.values())).most_common(1)
    alike = {key for key, each in sorts.items() if not each or each == usual[0][0]}
    inner = {k: r.fields for k in alike if (r := fields[k].inner()) and r.fields}
    shared = Counter(name for names in inner.values() for name in names)
    return alike - {
        key
        for key, names in inner.items()
        if 2 * max(shared[name] for name in names) <= len(inner)
    }
