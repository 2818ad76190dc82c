"""What protoc and buf do not tell a plugin, read from their command lines."""

import argparse
import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from .frontends.buf import module_folders

# The other flags of `buf generate` that take a value, which is then not its input.
_BUF_FLAGS = (
    *("--config", "--error-format", "--exclude-path", "--exclude-type"),
    *("--log-format", "--path", "--timeout", "--type"),
)


@dataclass(frozen=True)
class Caller:
    # None if nothing that is there now will stay.
    output: Path | None
    # The folders that the names of files are relative to.
    roots: Sequence[Path]
    # Whether each folder of schemas goes to another run of the plugin.
    splits: bool = False


def find_caller(parameter: str) -> Caller | None:
    """A launcher, such as `uv run`, may stand between it and this process."""
    unreadable = psutil.Error, OSError, argparse.ArgumentError, yaml.YAMLError
    with contextlib.suppress(*unreadable):
        for process in psutil.Process().parents():
            program, *words = process.cmdline() or [""]
            if Path(program).name.startswith("buf") and "generate" in words:
                return _buf(words[words.index("generate") + 1 :], parameter)
            if any(each.startswith("--schemac_out") for each in words):
                return _protoc(words)
    return None


def _parser() -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        add_help=False, allow_abbrev=False, exit_on_error=False
    )


def _protoc(words: Sequence[str]) -> Caller | None:
    parser = _parser()
    parser.add_argument("--schemac_out", action="append", default=[])
    parser.add_argument("-I", "--proto_path", action="append", default=[])
    flags = parser.parse_known_args(words)[0]
    if len(flags.schemac_out) != 1:
        return None
    # It is [OPTIONS:]FOLDER, or an archive that is written anew.
    (text,) = flags.schemac_out
    output = Path(text if Path(text).drive else text.split(":", 1)[-1])
    roots = os.pathsep.join(flags.proto_path).split(os.pathsep)
    return Caller(output if output.is_dir() else None, [*map(Path, roots)])


def _buf(words: Sequence[str], parameter: str) -> Caller | None:
    parser = _parser()
    parser.add_argument("--template", default="buf.gen.yaml")
    parser.add_argument("-o", "--output")
    parser.add_argument(*_BUF_FLAGS)
    flags, rest = parser.parse_known_args(words)
    is_file = flags.template.endswith((".yaml", ".yml", ".json"))
    text = Path(flags.template).read_text("utf-8") if is_file else flags.template
    settings = yaml.load(text, yaml.BaseLoader)
    entries = [each for each in settings["plugins"] if _is_ours(each, parameter)]
    if len(entries) != 1:
        return None
    (entry,) = entries
    output = Path("/".join(filter(None, (flags.output, entry["out"]))))
    said = [e.partition("=")[2] or "true" for e in rest if e.startswith("--clean")]
    cleans = [settings.get("clean", ""), *said][-1].lower() == "true"
    inputs = [each for each in rest if not each.startswith("-")] or [
        each.get("directory") or each.get("proto_file")
        for each in settings.get("inputs") or [{"directory": "."}]
    ]
    roots = [root for each in filter(None, inputs) for root in _modules(Path(each))]
    return Caller(None if cleans else output, roots, entry.get("strategy") != "all")


def _is_ours(entry: dict[str, Any], parameter: str) -> bool:
    program = [entry.get(key) for key in ("local", "plugin", "name", "path")]
    options = entry.get("opt", "")
    joined = options if isinstance(options, str) else ",".join(options)
    return "schemac" in str(program) and joined == parameter


def _modules(source: Path) -> list[Path]:
    """Those of a workspace; or with none, the input is a module by itself."""
    if source.is_dir():
        return module_folders(source / "buf.yaml") or [source]
    return (module_folders(source) or [Path()]) if source.suffix == ".proto" else []
