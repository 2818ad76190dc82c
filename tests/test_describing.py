"""The compiler describes a package exactly as its model does, whatever the options."""

import shlex
from pathlib import Path
from typing import Any

import pytest

from schemac.diff.describing import describe
from schemac.options import Options
from schemac.package import plan_packages

from .conftest import REPOSITORY, Builder, runtime

USER = REPOSITORY / "schemas" / "user.proto"
ACCOUNT = REPOSITORY / "tests" / "frozen" / "account.proto"
CASES = {
    "targets": (USER, {"target": ("churned", "plan", "interests", "old=age>60")}),
    "kinds": (
        USER,
        {
            "kinds": (
                "age=timestamp:days",
                "country=text",
                "id=number",
                "interests=sequence",
                "orders=sequence",
                "orders.total=category",
            )
        },
    ),
    "vector": (ACCOUNT, {"kinds": ("position=vector:3", "steps=sequence")}),
    "exclusions": (USER, {"exclude": ("orders.items", "orders.payment")}),
    "keys": (
        USER,
        {
            "target": ("minutes[help]",),
            "exclude": ("minutes[admin]",),
            "kinds": ("minutes[shop]=number",),
        },
    ),
    "key of an excluded map": (
        USER,
        {"exclude": ("minutes",), "kinds": ("minutes[shop]=category",)},
    ),
    "each": (USER, {"each": "orders.items", "target": ("price",)}),
    "groups": (
        USER.with_name("event.proto"),
        {"group_by": "customer_id", "time": "at"},
    ),
    "copies": (USER.with_name("thread.proto"), {"exclude": ("comments.votes",)}),
    "avro": (USER.with_suffix(".avsc"), {"target": ("churned",), "each": "orders"}),
}


@pytest.fixture(autouse=True)
def away_from_pyproject(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("schema", "given"), CASES.values(), ids=CASES)
def test_both_descriptions_agree(
    build: Builder, schema: Path, given: dict[str, Any]
) -> None:
    options = Options((schema,), **given)
    package = build.files(schema, *shlex.split(" ".join(options.flags())))

    compiled = describe(plan_packages(options)[0]).description
    describing = runtime(package, "checkpoints.describing")
    running = describing.describe(package.Model()._parts())

    assert compiled.to_json() == running.to_json()
