"""Numbers, text and times, as untidy as real ones."""

import math
import random
from datetime import UTC, datetime

import numpy as np
import pytest
import torch

from schemac.runtime.data.columns import Strings
from schemac.runtime.leaves import text
from schemac.runtime.leaves.base import Scope
from schemac.runtime.leaves.scale import Scale

from .conftest import array, differ, embed, record, same, slow_but
from .learning import scores

pytestmark = pytest.mark.filterwarnings("ignore:.* alone all but decides")

HOUR, DAY = 3600, 86_400
# A Monday: 2 January 2023.
START = 1_672_617_600
YEAR = 364 * DAY
NEVER = 253_402_300_799
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}


@pytest.fixture(scope="module")
def number(build):
    return build.avro(record(x="double", y="boolean"), "--target=y")


def heavy_tail(rng):
    x = rng.lognormvariate(0, 6)
    return {"x": x, "y": 0.1 < x < 10}


def sentinels(rng):
    x = rng.choice([-999, 9999, rng.random(), rng.random()])
    return {"x": x, "y": x == -999 or 0.5 < x < 1}


def not_finite(rng):
    x = rng.choice([math.nan, math.inf, -math.inf, rng.gauss(0, 1), rng.gauss(0, 1)])
    return {"x": x, "y": math.isnan(x) or x == -math.inf or 0 < x < math.inf}


def tiny_spread(rng):
    x = rng.random()
    return {"x": 1e6 + x * 1e-6, "y": x > 0.5}


def codes(rng):
    code = rng.randrange(40)
    return {"x": 100 + 7 * code, "y": random.Random(code).random() < 0.5}


@pytest.mark.parametrize(
    "make", [heavy_tail, sentinels, not_finite, tiny_spread, codes]
)
def test_awkward_numbers_are_learned(number, make):
    assert scores(number, make, count=800, epochs=6)["accuracy"] > 0.9


def test_a_sentinel_does_not_move_the_scale():
    def fit(values):
        records = np.arange(len(values))
        scope = Scope(records, 0 * records, records, torch.device("cpu"))
        return Scale.fit(values, np.isfinite(values), scope, 8)

    amounts = np.random.default_rng(0).normal(20, 5, 300)
    plain, marked = fit(amounts), fit(np.append(amounts, [-999] * 200))

    assert marked.sentinels[0].tolist() == [-999]
    assert marked.spreads.tolist() == plain.spreads.tolist()
    assert marked.edges.tolist() == plain.edges.tolist()
    assert not fit(np.append(amounts, [0] * 200)).sentinels.size


@pytest.mark.parametrize(
    "seen", [[0.0], [7.0], [math.nan], [1e-310, 0], [1e308, -1e308]]
)
def test_values_far_from_calibration_stay_bounded(number, seen):
    strange = [0, 7, 1e-300, 1e308, -1e308, math.inf, math.nan]
    records = [{"x": x, "y": True} for x in strange]

    embeddings = embed(number, records, [{"x": x, "y": True} for x in seen * 20])

    assert embeddings.abs().max() < 20
    assert differ(embeddings[[0, 3, 4, 6]])


@pytest.fixture(scope="module")
def note(build):
    return build.avro(record(x="string", y="boolean"), "--target=y")


def chinese(rng):
    """Two words that have the same characters, late in a text without spaces."""
    y, filler = rng.random() < 0.5, [chr(0x4E00 + rng.randrange(300)) for _ in range(8)]
    filler.insert(rng.randint(1, 7), "蜜蜂" if y else "蜂蜜")
    return {"x": "的" * 90 + "".join(filler), "y": y}


def test_chinese_words_are_found_without_spaces(note):
    assert scores(note, chinese)["accuracy"] > 0.9


def test_what_is_learned_in_small_letters_holds_in_capitals(note):
    def make(rng):
        y, filler = rng.random() < 0.5, ["заказ", "товар", "очень", "был", "вчера"]
        words = [*rng.choices(filler, k=4), "хорошо" if y else "плохо"]
        return {"x": " ".join(rng.sample(words, 5)), "y": y}

    def shouted(rng):
        made = make(rng)
        return made | {"x": made["x"].upper()}

    assert scores(note, make, shouted, count=300, epochs=5)["accuracy"] > 0.95


def pieces(value):
    return text.pieces(Strings.of([value.encode()]))[1].tolist()


@pytest.mark.parametrize("word", ["Word", "Ёлка", "Žluťoučký", "Οδός", "Việt", "Հայ"])
def test_case_tells_values_apart_but_not_their_pieces(word):
    small, capital = pieces(word.lower()), pieces(word.upper())

    assert small[1:] == capital[1:]
    assert small[0] != capital[0]
    assert capital[0] == Strings.of([word.upper().encode()]).hashes()[0]


@pytest.mark.parametrize(
    "around", ["«{}»", "“{}”", "{}…", "{}🙂", "用{}写", "{}\u00a0x"]
)
def test_signs_beyond_ascii_end_a_word(around):
    assert pieces("python")[1] in pieces(around.format("python"))


def test_any_bytes_are_cut_within_their_room_and_apart_from_their_neighbours():
    rng = random.Random(0)
    parts = [e.encode() for e in "a Ж«中🙂Ệ"] + [
        bytes([e]) for e in b"\xd0\x96\xe0\x80\xf0"
    ]
    values = [b"".join(rng.choices(parts, k=rng.randrange(6))) for _ in range(2000)]
    values += [each * 3000 for each in parts]

    # The last piece stands for an absent value.
    alone = [text.pieces(Strings.of([each]))[1][:-1] for each in values]

    assert np.array_equal(
        text.pieces(Strings.of(values))[1][:-1], np.concatenate(alone)
    )
    for value, own in zip(values, alone, strict=True):
        assert len(own) <= min(2 * len(value), 4096 + 256) + 2


@pytest.fixture(scope="module")
def span(build):
    fields = {
        "start_time_unix_nano": "long",
        "end_ms": "long",
        "seen_at": array("long"),
    }
    return build.avro(record(**fields, y="boolean"), "--target=y")


def spanning(start, end=0, seen=(), y=False):
    times = {"start_time_unix_nano": start * 10**9, "end_ms": end * 1000}
    return times | {"seen_at": list(seen), "y": y}


def by_calendar(test):
    return lambda rng, t: spanning(t, y=test(datetime.fromtimestamp(t, UTC)))


def by_duration(rng, time):
    seconds = rng.choice([0, rng.randint(1, 20), rng.randint(30, 90)])
    return spanning(time, seconds and time + seconds, y=seconds > 25)


def by_recency(rng, time):
    ages = [rng.randrange(30 * DAY, 90 * DAY) for _ in range(3)]
    ages[0] //= 10 if (y := rng.random() < 0.5) else 1
    return spanning(time, seen=[time - age for age in ages], y=y)


TIMED = {
    "hour": by_calendar(lambda time: not 6 <= time.hour < 20),
    "weekday": by_calendar(lambda time: time.weekday() in (1, 5, 6)),
    "season": by_calendar(lambda time: not 4 <= time.month <= 10),
    "duration": by_duration,
    "recency": by_recency,
}


@pytest.mark.parametrize("case", slow_but(["hour", "recency"], TIMED))
def test_what_is_learned_from_epoch_integers_holds_next_year(span, case):
    def during(first, end):
        return lambda rng: TIMED[case](
            rng, START + rng.randrange(first * YEAR, end * YEAR)
        )

    # A season is read only once it has come round again.
    earlier = during(-2 if case == "season" else 0, 1)
    assert scores(span, earlier, during(1, 2))["accuracy"] > 0.9


def test_an_unset_epoch_time_is_absent_and_not_1970(span):
    seen = [spanning(START + n * HOUR, n % 2 * (START + DAY * n)) for n in range(50)]
    ends = [spanning(START, end) for end in (0, -1, 1)]

    embeddings = embed(span, ends, seen)

    assert same(embeddings[:2])
    assert differ(embeddings[1:])


@pytest.mark.parametrize("kind", ["long", MILLIS])
def test_the_year_9999_does_not_turn_ages_into_dates(build, kind):
    package = build.avro(record(at=MILLIS, valid_to=kind))

    def make(n, shift=0):
        at = START + n * DAY + shift
        return {"at": at * 1000, "valid_to": (at + DAY if n % 2 else NEVER) * 1000}

    seen = [make(n) for n in range(40)]
    later = [make(n, 28 * 365 * DAY + 7 * DAY) for n in range(40)]

    torch.testing.assert_close(
        embed(package, later, seen), embed(package, seen), atol=0.01, rtol=0
    )


def test_epoch_integers_are_read_like_declared_times(build):
    records = [{"at": (START + n * 99_999) * 1000} for n in range(40)]
    # After 28 years, the weekday and the season are the same again.
    later = [{"at": each["at"] + 10_227 * DAY * 1000} for each in records]

    for kind in ("long", MILLIS):
        package = build.avro(record(at=kind))
        now = embed(package, records)
        torch.testing.assert_close(
            embed(package, later, records), now, atol=0.01, rtol=0
        )
        assert differ(now)

    plain = build.avro(record(at="long"), "--as=at=number")
    assert (embed(plain, later, records) - embed(plain, records)).abs().max() > 0.5
