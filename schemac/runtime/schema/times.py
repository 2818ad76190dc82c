"""The one parser for times, wherever they are written as text."""

import functools
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

# General parsers guess at short years, missing parts and the names of zones.
_TIME = re.compile(
    r"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?
    (?P<day>(?P<compact>(19|20)\d{6}(?=\d{6}$))|\d{8}
        |\d{4}-?w\d\d-?\d|\w{1,9}[-/.\s]+\w{1,9}[-/.,\s]+\d{1,4}(st|nd|rd|th)?)
    ((?(compact)|[\s,t_]+)(?P<hour>\d\d?)([:.]?(?P<minute>\d\d)([:.]?(?P<second>\d\d))?)?
        (?(second)([.,](?P<fraction>\d+))?)\s*(?P<half>[ap]m)?)?
    \s*(z|utc|gmt)?\s*(?P<offset>[-+]\d\d(:?\d\d)?)?
    (?(offset)(\s[a-z]{3,5}|\[[\w/+-]+\])?|(\[utc\])?)""",
    re.VERBOSE | re.ASCII,
)
# The commonest form, which Python reads three times as fast.
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+]\d\d:\d\d)")
_FORMS = "%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y"
_ORDERS = {True: ["%d %m %Y"], False: ["%m %d %Y"], None: ["%d %m %Y", "%m %d %Y"]}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Count(int):
    """A time whose writer has said what it counts."""

    unit: str


def parse_time(
    text: str, day_first: bool | None = None, local: bool = False
) -> int | None:
    """Nanoseconds since 1970, in UTC unless it has an offset, which `local` ignores.

    Without `day_first`, a date that reads in both orders is no time.
    """
    if not local and _ISO.fullmatch(text):
        with suppress(ValueError):
            since = datetime.fromisoformat(text) - _EPOCH
            return since // timedelta.resolution * 1000
    match = _TIME.fullmatch(" ".join(text.lower().split())) if len(text) < 99 else None
    if not (match and (day := _date(match["day"], day_first))):
        return None
    hour, minute, second = (int(match[n] or 0) for n in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm") if hour <= 12 else -1
    if (hour, minute, second) == (24, 0, 0) and day < date.max:
        day, hour = day + timedelta(1), 0
    try:
        zone = time.fromisoformat(f"00{match['offset'] or 'Z'}").tzinfo
        clock = time(hour, minute, second, tzinfo=UTC if local else zone)
    except ValueError:
        return None
    nanoseconds = int((match["fraction"] or "").ljust(9, "0")[:9])
    seconds = (datetime.combine(day, clock) - _EPOCH) // timedelta(seconds=1)
    return seconds * 10**9 + nanoseconds


@functools.lru_cache(maxsize=2**14)
def _date(text: str, day_first: bool | None) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text.upper())
    short = re.sub(r"(?<=\d)(st|nd|rd|th)|(?<=[a-z]{3})[a-z]+", "", text)
    found = set()
    # Dates with dots never have the month first.
    for form in (*_FORMS, *_ORDERS["." in text or day_first]):
        with suppress(ValueError):
            found.add(datetime.strptime(re.sub(r"\W+", " ", short), form).date())
    return found.pop() if len(found) == 1 else None
