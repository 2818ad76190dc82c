"""Every command in the manual runs as it is written, on made-up data."""

import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import deltalake
import pandas as pd
import pytest

from benchmarks import churn, retail, shop
from schemac.compiler.cli import main

from .conftest import REPOSITORY, write_files

PAGES = {e.stem: e for e in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"))}
# The sections that need more than a folder, each with the test that reads and runs it.
ELSEWHERE = {
    ("README", "Example"): "test_the_readmes_example_runs_from_an_install",
    ("compiling", "CI and pre-commit"): "test_the_ci_and_pre_commit_instructions",
    ("compiling", "protoc and buf"): "MANUAL",
    ("serving", None): "test_the_manuals_first_request",
    ("tutorial", None): "test_the_tutorial_runs",
    ("unlabelled", None): "unlabelled.md",
    ("recipes", None): "recipes.md",
}
# .ci/run does these.
INSTALLING = "pip install", "python3 -m venv", "python -m pytest"
USER = "schemac compile user.proto --target churned --exclude id"
SAMPLES = (
    f"{USER}\npython -m generated.user sample -n 300 -o users.pb\n"
    "python -m generated.user sample -n 60 --seed 1 -o new.pb"
)
MODEL = f"{SAMPLES}\npython -m generated.user train users.pb -o model.safetensors"


def commands_in(name):
    for section in f"\n## \n{PAGES[name].read_text()}".split("\n## "):
        if {(name, None), (name, section.partition("\n")[0])}.isdisjoint(ELSEWHERE):
            for kind, text in re.findall(
                "```(sh|console)\n(.*?)```", section, re.DOTALL
            ):
                pattern = r"(?m)^\$ (.+)" if kind == "console" else r"(?m)^.+"
                yield from re.findall(pattern, text.replace("\\\n", ""))


class Reader:
    """Runs schemac and its packages in this process, as importing torch takes long."""

    def __init__(self, command, capfd):
        self.command, self.capfd = command, capfd
        # What happens between the commands, by a part of the one that follows.
        self.before = {}

    def run(self, script):
        for line in script.replace("s3://", "bucket/").splitlines():
            for key in [key for key in self.before if key in line]:
                self.before.pop(key)()
            code, *printed = self._one(line, shlex.split(line))
            # The manual shows a breaking change.
            assert code == int("are misread" in printed[0]), (line, *printed)

    def _one(self, line, words):
        here = Path.cwd().name
        if words[0] == "schemac":
            for name in [each for each in sys.modules if each.startswith(here)]:
                del sys.modules[name]
            importlib.invalidate_caches()
            return main(words[1:]), *self.capfd.readouterr()
        is_open = "train" in words and "--epochs" not in words
        quick = ["--epochs", "1"] * is_open
        if words[:2] == ["python", "-m"]:
            package = SimpleNamespace(__name__=f"{here}.{words[2]}")
            return self.command(package, *words[3:], *quick)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            ["bash", "-ec", " ".join([line, *quick])],
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
            check=False,
        )
        return done.returncode, done.stdout, done.stderr

    def made_up(self, schema, flags, *files):
        self.run(f"schemac compile {schema} {flags}")
        for seed, file in enumerate(files):
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            name = schema.partition(".")[0]
            self.run(
                f"python -m generated.{name} sample -n 400 --seed {seed} -o {file}"
            )


def readme(reader):
    users = [{"orders": [{"total": n % 17}], "churned": n % 17 > 9} for n in range(200)]
    parts = {"users/a.json": users[:150], "later/a.json": users[150:]}
    write_files(Path(), {name: json.dumps(each) for name, each in parts.items()})


def compiling(reader):
    pd.DataFrame({"total": [1.5], "returned": [True]}).to_parquet("orders.parquet")


def events(reader):
    reader.run(SAMPLES)
    churn.write(Path("events"), 200, 0)
    Path("events/labels.csv").rename("past.csv")


def related(reader):
    events(reader)
    retail.write(Path(), 150, 0)
    reader.run("schemac compile event.proto --group-by customer_id --time at")


def documents(reader):
    reader.made_up("rule.schema.json", "--target level", "rules/a.jsonl")
    shutil.rmtree("generated")
    Path("rule.schema.json").unlink()
    pet = {"properties": {"name": {"type": "string"}, "status": {"enum": ["a", "b"]}}}
    api = {"openapi": "3.0.0", "components": {"schemas": {"Pet": pet}}}
    xsd = """<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="book">
        <complexType><attribute name="genre"/><attribute name="title"/></complexType>
        </element></schema>"""
    write_files(Path(), {"openapi.yaml": json.dumps(api), "catalog.xsd": xsd})


def inferring(reader):
    orders = [{"total": n % 17, "returned": n % 3 == 0} for n in range(100)]
    write_files(Path(), {"orders/a.json": json.dumps(orders)})


def data(reader):
    text = (
        'syntax = "proto3"; message User { string day = 1; int32 age = 2; bool y = 3; }'
    )
    write_files(Path(), {"user.proto": text, "bucket/models/.keep": ""})
    reader.run("schemac compile user.proto --target y")
    days = ["2024-04-30", "2024-05-01"] * 50
    frame = pd.DataFrame({"day": days, "age": [*range(25)] * 4}).eval("y = age > 9")
    deltalake.write_deltalake("bucket/lake/users", frame)
    for file in (Path("2024/a.jsonl"), Path("new/a.jsonl.gz")):
        file.parent.mkdir()
        frame.to_json(file, orient="records", lines=True)

    def as_partitions():
        shutil.rmtree("bucket/lake/users")
        frame.to_parquet("bucket/lake/users", partition_cols=["day"])

    reader.before["day=*"] = as_partitions


def training(reader):
    reader.run(SAMPLES)
    for name, kind in (("payment", "bool"), ("house", "double")):
        fields = f"double size = 1; string place = 2; {kind} y = 3;"
        Path(f"{name}.proto").write_text(f'syntax = "proto3"; message M {{ {fields} }}')
    reader.made_up("payment.proto", "--target y", "payments/a.pb", "later/a.pb")
    reader.made_up("house.proto", "--target y", "sold.jsonl")
    pd.read_json("sold.jsonl", lines=True).to_parquet("sold.parquet")


def scaling(reader):
    reader.made_up("user.proto", "--target churned", "users-0.pb", "users-1.pb")


def evolution(reader):
    def edit(text):
        shutil.copy("shop.proto", "old.proto")
        Path("shop.proto").write_text(text)

    def segment_for_age():
        edit(re.sub(r"(optional )?\w+ age = ", "string segment = ", whole))
        reader.run("schemac compile")

    whole, entry = shop.PROTO.read_text(), 'path = "shop.proto"\ntarget = "churned"'
    Path("shop.proto").write_text(re.sub(".*bool returned.*\n", "", whole))
    Path("pyproject.toml").write_text(f"[[tool.schemac.schemas]]\n{entry}")
    shop.write(Path(), 200, 0)[0].rename("new.pb")
    reader.run(
        "git init -q && git add shop.proto\n"
        "git -c user.name=a -c user.email=a@example.com commit -qm first\n"
        "schemac compile\npython -m generated.shop train new.pb -o v1.safetensors"
    )
    edit(whole)
    reader.before[" migrate "] = segment_for_age


PREPARED = {
    "README": readme,
    "blend": lambda reader: reader.run(SAMPLES),
    "compiling": compiling,
    "data": data,
    "documents": documents,
    "evolution": evolution,
    "examples": events,
    "export": lambda reader: reader.run(f"{MODEL} --members 1"),
    "inferring": inferring,
    "inspecting": lambda reader: reader.run(MODEL),
    "network": lambda reader: reader.run(SAMPLES),
    "packages": lambda reader: reader.run(USER),
    "related": related,
    "scaling": scaling,
    "training": training,
}


def test_no_command_is_left_out():
    tests = [e for e in Path(__file__).parent.glob("*.py") if e.stem != "test_manual"]
    text = "".join(each.read_text() for each in tests)

    assert {name for name in PAGES if any(commands_in(name))} == PREPARED.keys()
    assert [each for each in ELSEWHERE.values() if each not in text] == []


@pytest.mark.parametrize(
    "name",
    [
        # That page downloads a pretrained encoder.
        pytest.param(
            e, marks=pytest.mark.services if e == "network" else pytest.mark.slow
        )
        for e in PREPARED
    ],
)
def test_a_pages_commands(name, command, capfd, tmp_path, monkeypatch):
    shutil.copytree(REPOSITORY / "schemas", folder := tmp_path / f"page_{name}")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    PREPARED[name](reader := Reader(command, capfd))

    for line in commands_in(name):
        if not line.startswith(INSTALLING):
            reader.run(line)

    assert not reader.before
