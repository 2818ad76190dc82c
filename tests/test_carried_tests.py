"""A package's own tests pass where schemac is not installed, whatever its options."""

from pathlib import Path

import pytest

from .conftest import python

SCHEMA = """syntax = "proto3";
import "google/protobuf/duration.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
enum Code { UNSET = 0; OK = 1; ERROR = 2; }
message Item { int32 n = 1; Code code = 2; repeated string tags = 3; M inner = 4; }
message M {
  string id = 1; Code code = 2; bool flag = 3; optional float total = 4;
  repeated Item items = 5; Item gift = 6; map<string, float> scores = 7;
  map<bool, Item> picks = 8; repeated float point = 9; google.protobuf.Timestamp at = 10;
  google.protobuf.Duration took = 11; google.protobuf.BoolValue seen = 12;
  oneof by { bytes token = 13; Item other = 14; }
}"""
PLAIN = ["--target flag", "--target code --target id", ""]
OTHERS = [
    "--target gift.code",
    "--target ok=code==OK",
    "--target total --as point=vector:3",
    "--target scores[a] --as scores[b]=number",
    "--each items --target n --target tags",
    "--group-by id --time at --target flag",
]
WITHOUT_SCHEMAC = """import sys, pytest
sys.modules["schemac"] = None
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "generated"]))"""


@pytest.mark.slow
@pytest.mark.parametrize("options", PLAIN + OTHERS)
def test_they_pass_without_schemac(schemac, options):
    Path("m.proto").write_text(SCHEMA)
    assert schemac("compile", "m.proto", "--root", "M", *options.split())[0] == 0
    assert Path("generated/_runtime/sampling.py").exists() == (options in OTHERS)

    done = python("-c", WITHOUT_SCHEMAC, cwd=Path(), env={"PYTHONPATH": ""})

    assert done.returncode == 0, done.stdout
