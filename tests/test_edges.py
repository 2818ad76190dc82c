"""Options in their less usual combinations."""

import json
from pathlib import Path

import pytest

from .conftest import as_trained, differ, embed, passes_its_tests, record, rows_of, same

PLACES = """
message Geo { float lat = 1; float lon = 2; }
message Address { Geo geo = 1; }
message Item { string sku = 1; optional float price = 2; }
message M { Address home = 1; repeated Address stops = 2; Geo seen = 3;
            repeated Item items = 4; map<string, Item> named = 5; }"""
FLAT = "message M { string id = 1; string state = 2; string at = 3; int32 day = 4; }"


def labels(package, records):
    data = package.load(records)
    heads = package.Model().calibrate(data).heads
    return {h.name: [each.tolist() for each in h.labels(data.examples)] for h in heads}


def predictions(command, package, records, *flags):
    Path("in").write_text("\n".join(map(json.dumps, records)))
    as_trained(package.Model()).save("m")
    return rows_of(command(package, "predict", "in", "-m", "m", *flags)[1])


def write_schema(text):
    Path("m.proto").write_text(f'syntax = "proto3"; {text}')


@pytest.mark.parametrize(
    ("flags", "folder"), [(["--root", "M"], "m"), (["--name", "other"], "other")]
)
def test_root_and_name_keep_a_listed_schemas_options(schemac, flags, folder):
    write_schema(FLAT)
    Path("pyproject.toml").write_text(
        '[[tool.schemac.schemas]]\npath = "m.proto"\ntarget = "state"'
    )

    code, out, _ = schemac("compile", "m.proto", *flags)

    assert (code, Path("generated", folder).is_dir()) == (0, True)
    assert "predicts state" in out


def test_another_root_takes_no_listed_options(schemac):
    write_schema(f"{FLAT} message Other {{ int32 x = 1; }}")
    Path("pyproject.toml").write_text(
        '[[tool.schemac.schemas]]\npath = "m.proto"\ntarget = "state"'
    )

    assert "no --target" in schemac("compile", "m.proto", "--root", "Other")[1]


def test_two_targets_in_one_oneof(build):
    package = build.proto(
        "message M { oneof c { float a = 1; bool b = 2; } float x = 3; }",
        *("--target", "a", "--target", "b"),
    )
    records = [{}, {"a": 2}, {"b": False}]

    assert labels(package, records) == {"a": [[1], [2]], "b": [[2], [0]]}
    assert same(embed(package, records))


def test_a_plain_string_is_a_root(build):
    passes_its_tests(build.avro("string"))


@pytest.mark.parametrize("name", ["x.csv", "x.tfrecord.gz", "x.avro"])
def test_sample_refuses_the_suffix_of_another_format(build, command, name):
    code, _, err = command(build.proto(FLAT), "sample", "-o", name)

    assert (code, Path(name).exists()) == (2, False)
    assert "sample writes .pb or .jsonl" in err


def test_a_checkpoint_is_not_written_to_standard_output(build, command):
    package = build.proto(FLAT, "--target", "state")

    code, out, err = command(package, "train", "in", "-o", "-")

    assert (code, out, Path("-").exists()) == (2, "", False)
    assert "a checkpoint needs a file" in err


def test_an_output_folder_with_a_dot_gets_advice(schemac):
    write_schema(FLAT)

    code, out, _ = schemac("compile", "m.proto", "-o", "gen.v1")

    assert (code, Path("gen.v1/m/model.py").is_file()) == (0, True)
    assert "rename gen.v1" in out
    assert "python -m" not in out


def test_a_path_goes_on_from_a_type(build):
    package = build.proto(PLACES, "--exclude", "Address.geo.lat")

    def places(**geo):
        return {"home": {"geo": geo}, "stops": [{"geo": geo}]}

    assert same(embed(package, [places(lat=1), places(lat=2)]))
    assert differ(embed(package, [places(lon=1), places(lon=2)]))
    assert differ(embed(package, [{"seen": {"lat": 1}}, {"seen": {"lat": 2}}]))


@pytest.mark.parametrize(
    ("field", "flags", "message"),
    [
        ("map<string, float> m", "--as m=sequence", "it is not a list"),
        ("repeated google.protobuf.Timestamp m", "--target m", "a list of times"),
        ("repeated float m", "--target m", "a list of numbers"),
    ],
)
def test_a_refusal_says_what_the_field_is(schemac, field, flags, message):
    write_schema(
        f'import "google/protobuf/timestamp.proto"; message M {{ {field} = 1; }}'
    )

    code, _, err = schemac("compile", "m.proto", *flags.split())

    assert code == 2
    assert message in err


def test_the_lists_in_a_map_can_be_sequences(build):
    values = {"type": "map", "values": {"type": "array", "items": "int"}}
    package = build.avro(record(m=values), "--as", "m=sequence")

    assert differ(embed(package, [{"m": {"a": [1, 9]}}, {"m": {"a": [9, 1]}}]))


def test_a_group_passes_if_any_event_differs(build):
    package = build.proto(FLAT, "--group-by", "id", "--target", "bad=state!=OK")
    states = [("a", "OK"), ("a", "LATE"), ("b", "OK"), ("c", "LATE")]

    found = labels(package, [{"id": key, "state": state} for key, state in states])

    assert found == {"bad": [[0, 1, 2], [1, 0, 1]]}


def test_dates_compare_as_times(build):
    package = build.proto(FLAT)
    times = ["2024-05-13T01:00:00+05:00", "2024-05-12T23:00:00-05:00", "never", ""]
    records = [{"at": each} for each in times]

    def kept(test):
        return [each["at"] for each in package.load(records, where=test).to_records()]

    assert (kept("at<2024-05-13"), kept("at>=2024-05-13")) == (times[:1], times[1:2])
    with pytest.raises(package.DataError, match="too small for seconds"):
        package.load([{"day": 19_800}], where="day<2024-01-01")


def test_eight_digits_are_a_date_to_a_field_of_times(build):
    package = build.avro(record(d={"type": "int", "logicalType": "date"}))

    data = package.load([{"d": 19_844}, {"d": 19_845}], where="d>20240501")

    assert [str(each["d"]) for each in data.to_records()] == ["2024-05-02"]


def test_samples_suit_a_string_that_is_tested_as_a_time_or_number(build):
    passes_its_tests(
        build.proto(FLAT, "--target", "new=at>2024-05-13", "--target", "big=state>=5")
    )


def test_a_kept_field_of_a_type_has_the_values_of_all_its_places(build, command):
    package = build.proto(PLACES, "--each", "items", "--target", "price")
    records = [{"items": [{"sku": "a"}, {"sku": "b"}], "named": {"k": {"sku": "c"}}}]

    rows = predictions(command, package, records, "--keep", "Item.sku")

    assert [sorted(row["Item.sku"]) for row in rows] == [["a", "c"], ["b", "c"]]


def test_the_row_of_a_maps_entry_has_its_key(build, command):
    package = build.proto(PLACES, "--each", "named")
    records = [{"named": {key: {"sku": key.upper()} for key in "xyz"}}]

    rows = predictions(command, package, records, "--keep", "value.sku")

    assert {row["named.key"]: row["value.sku"] for row in rows} == {
        key: key.upper() for key in "xyz"
    }
