import contextlib
import functools
import gc
import importlib
import io
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import black
import fastavro
import pytest
import torch
from google.protobuf import proto
from google.protobuf.internal.encoder import _VarintBytes

from benchmarks.packages import compile_and_import, reference_class, run_protoc
from generated import thread, user
from schemac.compiler.cli import main
from schemac.compiler.frontends import protoc
from schemac.compiler.render import files as rendering

REPOSITORY = Path(__file__).parents[1]


def pytest_configure(config):
    # xdist would end on the files with the fewest tests, which are among the longest.
    config.option.loadscopereorder = False
    # Side by side, workers and their subprocesses would fight over the cores.
    if hasattr(config, "workerinput"):
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_collection_finish():
    # Or each full collection of garbage would walk all of torch's objects again.
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_warning_recorded(warning_message):
    # xdist's controller cannot import the classes of a package that a worker built.
    if warning_message.category.__name__ == "DataWarning":
        warning_message.category = UserWarning
        warning_message.message = str(warning_message.message)


def protoc_in_process(command, cwd, **options):
    """Only a failure needs a process, for its messages."""
    with contextlib.chdir(cwd):
        if run_protoc(*command[command.index("grpc_tools.protoc") + 1 :]):
            return subprocess.run(command, cwd=cwd, **options)  # noqa: PLW1510
    return subprocess.CompletedProcess(command, 0)


class Builder:
    """Compiles schemas that are given as text, and imports the packages.

    The same text and options give the same package, so change one only by monkeypatch.
    """

    def __init__(self, factory):
        self.factory = factory
        self.output = factory.mktemp("packages") / "built"
        self.formats = False
        self._compiled = functools.cache(self._compile)

    def write(self, name, text):
        path = self.factory.mktemp("schema") / name
        path.write_text(text, encoding="utf-8")
        return path

    def files(self, *arguments):
        with pytest.MonkeyPatch.context() as patch:
            # These three are most of the work. The `schemac` fixture skips none.
            patch.setattr(protoc, "subprocess", SimpleNamespace(run=protoc_in_process))
            if not self.formats:
                patch.setattr(black, "format_str", lambda text, mode: text)
            if self.output.exists():
                patch.setattr(rendering, "_shared_files", lambda names: {})
            return compile_and_import(self.output, *arguments)

    def _compile(self, _formats, name, text, *options):
        path = self.write(name, text)
        return path, self.files(path, *options)

    def proto(self, text, *options):
        """proto3, unless the text says otherwise. The package gets protobuf's own class."""
        if "syntax" not in text and "edition" not in text:
            text = f'syntax = "proto3";\n{text}'
        path, package = self._compiled(self.formats, "m.proto", text, *options)
        root = package.Batch.schema.root.name
        package.message = lambda: reference_class([path], [path.parent], root)
        return package

    def documents(self, schema, *options):
        text = json.dumps(schema)
        return self._compiled(self.formats, "d.schema.json", text, *options)[1]

    def avro(self, schema, *options):
        return self._compiled(self.formats, "r.avsc", json.dumps(schema), *options)[1]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    return Builder(tmp_path_factory)


@pytest.fixture
def formatted(build, monkeypatch):
    """Have `build` run black, as the compiler does."""
    monkeypatch.setattr(build, "formats", True)


@pytest.fixture(scope="session")
def mixed(build):
    """Two types in a cycle, a shared type, and every kind of leaf and of target."""
    tag = record(
        "Tag", name="string", at={"type": "long", "logicalType": "timestamp-millis"}
    )
    branch = record(
        "Branch", tags=array("Tag"), nodes=array("Node"), next=["null", "Node"]
    )
    node = record("Node", words=["null", array("string")], branch=["null", branch])
    schema = record(
        first=tag, node=node, xs=array("float"), point=array("float"),
        scores={"type": "map", "values": "double"}, flag=["null", "boolean"],
        amount=["null", "double"], kinds=array({"type": "enum", "name": "K", "symbols": ["A", "B", "C"]}),
    )  # fmt: skip
    options = "--as point=vector:3 --as scores[a]=number"
    targets = "--target flag --target amount --target kinds"
    return build.avro(schema, *options.split(), *targets.split())


PACKAGES = ["user", "thread", "mixed"]


@pytest.fixture(params=PACKAGES)
def each_package(request):
    return {"user": user, "thread": thread}.get(
        request.param
    ) or request.getfixturevalue("mixed")


@pytest.fixture
def schemac(tmp_path, monkeypatch, capsys):
    """Run the compiler in an empty folder: exit code, standard output and error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = main([str(each) for each in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run a package's command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(package, *arguments):
        monkeypatch.setattr(sys, "argv", ["-", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_module(package.__name__, run_name="__main__")
        return stop.value.code, *capfd.readouterr()

    return run


def slow_but(quick, cases):
    """Parameters of which only those in `quick` are in the default run."""
    return [
        pytest.param(each, marks=() if each in quick else pytest.mark.slow)
        for each in cases
    ]


def quick_for(package):
    """For a long test of `each_package`: the default run takes only this one."""
    cases = slow_but([package], PACKAGES)
    return pytest.mark.parametrize("each_package", cases, indirect=True)


def python(*arguments, cwd=REPOSITORY, env=None, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        check=False,
        **{"text": True} | options,
    )


def passes_its_tests(package):
    """Run a package's own tests in this process, which has imported torch already."""
    folder = str(Path(package.__file__).parent)

    assert pytest.main(["-q", "-p", "no:cacheprovider", folder]) == 0


def examples_in(page):
    """The Python examples on a page of the manual."""
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall("```python\n(.*?)```", text, re.DOTALL)


def runtime(package, name):
    """A module of the package's own copy of the runtime."""
    return importlib.import_module(f"..._runtime.{name}", f"{package.__name__}.model")


def sample(package, count, seed=0):
    records = runtime(package, "tools.sample.sampler").sample_records(
        package.Model(), count, seed
    )
    return package.load(list(records))


def as_trained(model):
    """With random weights that pass for trained, as only those give embeddings."""
    next(model.network.children()).combine.bias.detach()[0] = 0.01
    return model


def embed(package, records, calibration=None):
    torch.manual_seed(0)
    model = package.Model().calibrate(package.load(calibration or records)).eval()
    return model.embed(package.load(records)).detach()


def differ(embeddings):
    return bool(torch.pdist(embeddings).min() > 1e-3)


def same(embeddings):
    return bool(torch.pdist(embeddings).max() < 1e-4)


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def record(name="R", /, **fields):
    """An Avro record: `record(a="int")`. A (type, default) pair gives a default."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            (
                {"name": key, "type": value[0], "default": value[1]}
                if isinstance(value, tuple)
                else {"name": key, "type": value}
            )
            for key, value in fields.items()
        ],
    }


def array(items):
    return {"type": "array", "items": items}


def container(schema, records, **options):
    stream = io.BytesIO()
    fastavro.writer(stream, schema, records, **options)
    return stream.getvalue()


def delimited(payloads):
    return b"".join(varint(len(each)) + each for each in payloads)


def varint(value):
    return _VarintBytes(value % 2**64)


def message_of(record):
    """A record of generated.user, as a message object."""
    reader = user.loader.reader
    file = runtime(user, "testing").written(reader, [record])
    return proto.parse_length_prefixed(reader.message, io.BytesIO(file))
