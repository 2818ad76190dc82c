"""`serve`, over real sockets, against `model.predict`."""

import base64
import gzip
import io
import json
import random
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import fastavro
import numpy as np
import pytest
import torch
from google.protobuf import json_format

from generated import event, rule, user, user_avro

from . import related
from .conftest import (
    REPOSITORY,
    container,
    delimited,
    examples_in,
    message_of,
    python,
    rows_of,
    runtime,
    sample,
    varint,
)
from .serving import alike, serving, started

PROTOBUF, SECRET = "application/x-protobuf", "s3cret-text"


def fitted(package, data, **options):
    torch.manual_seed(0)
    model = package.Model(package.Config(members=1))
    model.fit(data, epochs=1, progress=False, **options)
    return model


def made_up(package, count, seed=1):
    sampler = runtime(package, "tools.sample.sampler")
    return list(sampler.sample_records(package.Model(), count, seed))


def as_json(package, records):
    package.loader.reader.write(records, file := io.BytesIO(), True)
    return rows_of(file.getvalue())


@pytest.fixture(scope="module")
def users():
    messages = [*map(message_of, made_up(user, 40))]
    model = fitted(user, sample(user, 1500))
    rows = model.predict(user.load(messages))
    return SimpleNamespace(
        model=model,
        messages=messages,
        wire=[each.SerializeToString() for each in messages],
        json=[json_format.MessageToDict(each) for each in messages],
        rows=[{"id": m.id} | row for m, row in zip(messages, rows, strict=True)],
    )


@pytest.fixture(scope="module")
def server(users, tmp_path_factory):
    folder, users.base = tmp_path_factory.mktemp("server"), user.Model()
    users.base.pretrain(sample(user, 300), epochs=1, progress=False)
    users.base.save(folder / "base.safetensors")
    flags = "--keep id --anomalies base.safetensors --max-body 1 --max-examples 500"
    with serving(user, users.model, folder, *flags.split()) as running:
        yield running
        assert running.stop() == 0
    # The tests send it in every place from which an error might quote it.
    assert SECRET not in running.log
    assert not re.search("Error|Warning", running.log), running.log


def test_it_listens_on_loopback(server):
    assert server.host == "127.0.0.1"


def test_the_manuals_first_request(server):
    page = (REPOSITORY / "docs/serving.md").read_text()
    start, ask = re.search("```sh\n(.*)\n(.*)", page).groups()
    (shown,) = json.loads(re.search("```json\n(.*)", page)[1])

    ask = shlex.split(ask.replace("localhost:8000", f"127.0.0.1:{server.port}"))
    (row,) = json.loads(subprocess.check_output([*ask, "--silent", "--noproxy", "*"]))

    assert start == "python -m generated.user serve -m model.safetensors --keep id"
    assert ([*row], row["id"]) == ([*shown], shown["id"])


def test_json_gives_the_rows_of_predict(server, users):
    lines = "".join(json.dumps(each) + "\r\n" for each in users.json)

    assert alike(server.rows("/predict", users.json[0]), users.rows[:1])
    assert alike(server.rows("/predict", users.json), users.rows)
    assert alike(server.rows("/predict", lines.encode("utf-8-sig")), users.rows)
    assert server.rows("/predict", []) == []


@pytest.mark.parametrize("type_", [PROTOBUF, "application/octet-stream", None])
def test_wire_bytes_give_the_rows_of_predict(server, users, type_):
    for wire, row in zip(users.wire, users.rows, strict=True):
        assert alike(server.rows("/predict", wire, type_), [row])
    assert alike(server.rows("/predict", delimited(users.wire), type_), users.rows)


def test_a_message_with_nothing_set_is_a_record(server, users):
    (row,) = users.model.predict(user.load([b""]))

    assert alike(server.rows("/predict", b"", PROTOBUF), [{"id": ""} | row])


def test_a_newer_writers_field_is_passed_over(server, users):
    newer = users.wire[0] + varint(99 << 3) + b"\1"

    assert alike(server.rows("/predict", newer, PROTOBUF), users.rows[:1])


def test_embeddings_anomalies_and_explanations(server, users):
    data, records = user.load(users.messages[:3]), users.json[:3]

    vectors = [row["embedding"] for row in server.rows("/embed", records)]
    scores = [row["anomaly_score"] for row in server.rows("/anomalies", records)]
    (row,) = server.rows("/explain", records[0])

    assert alike(vectors, users.model.eval().embed(data).tolist())
    assert alike(scores, [row["anomaly_score"] for row in users.base.anomalies(data)])
    assert alike(row["explanation"], users.model.explain(data[:1], 0))


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"age": SECRET}, "age"),
        ({"plan": SECRET}, "plan"),
        ({"orders": [{}, {"items": [{"price": SECRET}]}]}, "price"),
        ({"orders": [{"placed": SECRET}]}, "placed"),
        ({"country": "DE", SECRET: 1}, SECRET),
    ],
)
def test_a_bad_record_is_named_and_the_others_are_scored(server, users, record, field):
    status, answer = server.call("/predict", [*users.json[:2], record, users.json[2]])

    assert status == 400
    assert re.match(rf"records\[2\].*{field}", answer["error"])
    ((error),) = answer["errors"]
    assert (error["record"], field in error["field"]) == (2, True)
    assert [row.pop("record") for row in answer["rows"]] == [0, 1, 3]
    assert alike(answer["rows"], users.rows[:3])


@pytest.mark.parametrize(
    ("path", "body", "type_", "status", "message"),
    [
        ("/predict", b"", "application/json", 400, "the body is empty"),
        ("/predict", b'{"id": "%s' % SECRET.encode(), None, 400, "JSON"),
        ("/predict", b"[" * 100_000, None, 400, "."),
        ("/predict", [str(REPOSITORY / "README.md")], None, 400, "expected a record"),
        ("/predict", [None], None, 400, "expected a record, got null"),
        ("/predict", [7], None, 400, "records.0"),
        ("/predict", b"\x32\x03\x11\x00\x00", PROTOBUF, 400, "orders"),
        ("/predict", [{}] * 501, None, 413, "501 examples are over the limit of 500"),
        ("/explain", [{}] * 17, None, 413, "over the limit of 16"),
        (f"/predict?{SECRET}=1", {}, None, 400, "the parameters are cutoff and format"),
        (f"/predict?format={SECRET}", b"\x18\x01", PROTOBUF, 400, "format"),
        (f"/predict?cutoff={SECRET}", {}, None, 400, "cutoff|time"),
        (f"/{SECRET}", {}, None, 404, "POST records to /predict"),
        ("/predict", None, None, 405, "POST records to /predict"),
        ("/v2/models/other/infer", {}, None, 404, "the only model here is 'user'"),
        ("/v2/models/user/infer", {}, None, 400, "it lacks 'inputs'"),
        ("/v2/models/user/infer", {"inputs": []}, None, 400, "'records' is missing"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_refusals(server, path, body, type_, status, message):
    got, answer = server.call(path, body, type_)

    assert got == status
    assert re.search(message, answer["error"]), answer


def test_a_large_body_is_refused_before_it_is_sent(server):
    status, answer = server.call("/predict", b"", **{"Content-Length": str(2**30)})

    assert status == 413
    assert "1,048,576 bytes" in answer["error"]


def test_a_body_of_no_stated_length_is_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        head = (
            b"POST /predict HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        connection.sendall(head + b"100001\r\n" + b" " * (2**20 + 1) + b"\r\n")

        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_compressed_file_may_not_expand_without_end(server, users):
    large = delimited([message_of({"country": "x" * 2**19}).SerializeToString()] * 100)
    small = gzip.compress(delimited(users.wire))

    assert alike(server.rows("/predict", small, PROTOBUF), users.rows)
    assert server.call("/predict", gzip.compress(large), PROTOBUF)[0] == 413


def test_concurrent_requests_share_runs_and_fail_alone(server, users):
    def ask(index):
        which = index % len(users.rows)
        if index % 7 == 0:
            bad = {"age": SECRET} if index % 2 else {SECRET: 1}
            return server.call("/predict", bad)[0] == 400
        body = (users.wire[which], PROTOBUF) if index % 3 else (users.json[which],)
        return alike(server.rows("/predict", *body), [users.rows[which]])

    before = server.metric("schemac_batch_examples_count")
    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(ask, range(350)))

    assert server.metric("schemac_batch_examples_count") - before < 300
    assert server.metric("schemac_queue_length") == 0


def test_metrics_count_requests_and_show_drift(server):
    def drift_after(records):
        for start in range(0, len(records), 500):
            server.rows("/predict", records[start : start + 500])
        # It is measured again only after a pause.
        before = server.metric("schemac_drift_psi", field="age")
        for _ in range(300):
            if (now := server.metric("schemac_drift_psi", field="age")) > 1:
                return before, now
            time.sleep(0.1)
        raise AssertionError("no drift")

    labels = {"endpoint": "predict", "status": "200"}
    before = server.metric("schemac_requests_total", **labels)
    records = as_json(user, made_up(user, 2500, seed=2))
    drift_after([e | {"age": 10**6, "minutes": {SECRET: 1}} for e in records])

    assert server.metric("schemac_requests_total", **labels) == before + 5
    assert server.metric("schemac_drift_psi", field="plan") == 0
    assert SECRET not in server.rows("/metrics")


def test_the_open_inference_protocol_as_json(server, users):
    def outputs(data, wanted=(), **parameters):
        tensor = {"name": "records", "datatype": "BYTES", "shape": [len(data)]}
        inputs = [tensor | {"data": data, "parameters": parameters}]
        body = {"id": "7", "inputs": inputs, "outputs": [{"name": e} for e in wanted]}
        answer = server.rows("/v2/models/user/infer", body)
        assert (answer["id"], answer["model_name"]) == ("7", "user")
        return {each["name"]: each["data"] for each in answer["outputs"]}

    texts = [*map(json.dumps, users.json)]
    encoded = [base64.b64encode(each).decode() for each in users.wire]
    rows = outputs(encoded, ["rows"], content_type="base64")["rows"]

    assert outputs(texts)["churned"] == [row["churned"] for row in users.rows]
    assert alike([*map(json.loads, rows)], users.rows)
    assert server.rows("/v2/health/ready")["ready"] is True
    assert server.rows("/v2/models/user")["inputs"][0]["datatype"] == "BYTES"


@pytest.mark.services
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_tritonclient(server, users, protocol):
    library = pytest.importorskip(f"tritonclient.{protocol}")
    port = server.port if protocol == "http" else server.grpc_port
    client = library.InferenceServerClient(f"127.0.0.1:{port}")

    def infer(records, *wanted, name="user"):
        tensor = library.InferInput("records", [len(records)], "BYTES")
        tensor.set_data_from_numpy(np.array(records, object))
        outputs = [*map(library.InferRequestedOutput, wanted)] or None
        return client.infer(name, [tensor], outputs=outputs, request_id="7")

    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("user")
    options = {"as_json": True} if protocol == "grpc" else {}
    assert client.get_server_metadata(**options)["name"] == "schemac"
    declared = client.get_model_metadata("user", **options)["outputs"]
    chances = [[*row["churned_probabilities"].values()] for row in users.rows]
    for records in (users.wire, [json.dumps(each).encode() for each in users.json]):
        result = infer(records)
        assert result.as_numpy("churned").tolist() == [r["churned"] for r in users.rows]
        assert result.as_numpy("id").tolist() == [r["id"].encode() for r in users.rows]
        assert alike(result.as_numpy("churned_probabilities").tolist(), chances)
    everything = infer(users.wire[:2], *(each["name"] for each in declared))
    for each in declared:
        shape = 2, *map(int, each["shape"][1:])
        assert everything.as_numpy(each["name"]).shape == shape
    assert {"embedding", "anomaly_score", "explanation"} < {e["name"] for e in declared}

    error = pytest.importorskip("tritonclient.utils").InferenceServerException
    with pytest.raises(error, match=r"records\[1\], field age"):
        infer([b"{}", b'{"age": "%s"}' % SECRET.encode()])
    with pytest.raises(error, match="the only model here is 'user'"):
        infer(users.wire, name="other")
    with pytest.raises(error, match="did you mean 'churned'"):
        infer(users.wire, "churnd")
    client.close()


@pytest.mark.services
def test_the_manuals_client(server):
    (code,) = (each for each in examples_in("serving.md") if "tritonclient" in each)

    result = python("-c", code.replace("8001", str(server.grpc_port)))

    chances = map(float, result.stdout.strip("[]\n").split())
    assert sum(chances) == pytest.approx(1), result.stderr


@pytest.mark.slow
def test_the_dockerfile_leaves_nothing_to_compile(users, tmp_path):
    """Its steps in a folder, but for installing, as there may be no Docker engine."""
    text = (REPOSITORY / "docs/serving.md").read_text().replace("/app", str(tmp_path))
    env = dict(each.split("=") for each in re.search("\nENV (.*)", text)[1].split())
    warm = shlex.split(re.search("\nRUN python (.*) &&", text)[1])
    command = json.loads(re.search("\nCMD (.*)", text)[1])[1:]
    shutil.copytree(REPOSITORY / "generated", tmp_path / "generated")
    users.model.save(tmp_path / "model.safetensors")

    built = python(*warm, cwd=tmp_path, env=env)
    kernels = sorted((tmp_path / "kernels").rglob("*.nbc"))
    assert built.returncode == 0 and kernels, built.stderr

    with started([*command, "--host=127.0.0.1", "--port=0"], tmp_path, env) as server:
        server.wait_for("Ready")
        for path in ("/predict", "/embed", "/explain"):
            server.rows(path, users.json[:2])
            server.rows(path, users.wire[0], PROTOBUF)
        server.rows("/predict", delimited(users.wire * 200), PROTOBUF)
        server.call("/predict", b"\x32\x03\x11\x00\x00", PROTOBUF)
        assert server.metric("schemac_drift_examples") > 0
        assert server.stop() == 0
    assert sorted((tmp_path / "kernels").rglob("*.nbc")) == kernels


@pytest.mark.slow
def test_a_life_from_warming_up_to_sigterm(users, tmp_path):
    def begin():
        connection = server.connect()
        connection.putrequest("POST", "/predict")
        connection.putheader("Content-Length", len(body))
        connection.endheaders(body[:5])
        return connection

    body, flags = json.dumps(users.json).encode(), ["--keep", "id", "--max-queue", 3]
    with serving(user, users.model, tmp_path, *flags, is_warm=False) as server:
        assert server.call("/v2/health/live")[0] == 200
        # A request is turned away until the probe says ready, and never after.
        while not server.call("/v2/health/ready")[1]["ready"]:
            status, answer = server.call("/predict", {})
            assert status == 200 or (status, answer["error"]) == (
                503,
                "the server is warming up",
            )
        assert server.call("/anomalies", {})[0] == 404

        waiting = [begin() for _ in range(3)]
        while server.metric("schemac_queue_length") < 3:
            time.sleep(0.01)
        status, answer = server.call("/predict", {})
        assert (status, answer["error"]) == (503, "the queue is full, with 3 requests")

        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            while True:
                server.call("/v2/health/live")
        for connection in waiting:
            connection.send(body[5:])
            assert alike(json.load(connection.getresponse()), users.rows)
            connection.close()
        assert server.process.wait(60) == 0


@pytest.mark.slow
def test_avro(tmp_path):
    records, model = made_up(user_avro, 20), fitted(user_avro, sample(user_avro, 300))
    wanted = model.predict(user_avro.load(records))
    schema = json.loads((REPOSITORY / "schemas/user.avsc").read_text())
    user_avro.loader.reader.write(records, file := io.BytesIO(), False)
    values = list(fastavro.reader(io.BytesIO(file.getvalue())))

    with serving(user_avro, model, tmp_path) as server:
        assert alike(server.rows("/predict", as_json(user_avro, records)), wanted)
        packed = container(schema, values, codec="deflate")
        assert alike(server.rows("/predict", packed, "avro/binary"), wanted)
        for value, row in zip(values, wanted, strict=True):
            fastavro.schemaless_writer(one := io.BytesIO(), schema, value)
            assert alike(server.rows("/predict", one.getvalue(), "avro/binary"), [row])
        # The reader warns of a field that an older writer lacks, which is no error.
        fields = [each for each in schema["fields"] if each["name"] != "country"]
        older = container(schema | {"fields": fields}, values)
        assert len(server.rows("/predict", older, "avro/binary")) == len(values)


@pytest.mark.slow
def test_documents(tmp_path):
    records, model = made_up(rule, 20), fitted(rule, sample(rule, 300))
    wanted, documents = model.predict(rule.load(records)), as_json(rule, records)
    yaml = pytest.importorskip("yaml").safe_dump_all(documents).encode()

    with serving(rule, model, tmp_path) as server:
        assert alike(server.rows("/predict", documents), wanted)
        assert alike(server.rows("/predict", yaml, "application/yaml"), wanted)


@pytest.mark.slow
def test_a_group_takes_its_rows_and_a_cutoff(tmp_path):
    rng, cutoff = random.Random(0), "2024-03-01T00:00:00Z"
    events = [
        {
            "customer_id": f"c{rng.randrange(60)}",
            "at": related.day(rng.randrange(120)).isoformat(),
            "amount": rng.randrange(50),
        }
        for _ in range(900)
    ]
    options = {"forecast": "idle=count(events)==0", "horizon": "14d"}
    model = fitted(event, event.load(events, **options))
    own = [each for each in events if each["customer_id"] == "c1"]
    (wanted,) = model.predict(event.load(own, cutoff=cutoff))
    wanted["cutoff"] = cutoff

    with serving(event, model, tmp_path) as server:
        whole = server.rows("/predict", {"records": own, "cutoff": cutoff})
        assert alike(whole, [wanted])
        assert server.rows(f"/predict?cutoff={cutoff}", own) == whole
        # The same key in requests that share a run is two examples.
        with ThreadPoolExecutor(8) as pool:
            path = f"/predict?cutoff={cutoff}"
            for rows in pool.map(lambda _: server.rows(path, own), range(32)):
                assert alike(rows, whole)
        assert server.rows(path, {"customer_id": "old", "at": "2005-01-01T00:00:00Z"})
        status, answer = server.call("/predict", own)
        assert status == 400 and "cutoff" in answer["error"]
        status, answer = server.call(path, [*own[:2], {"amount": "much"}])
        assert status == 400 and answer["error"].startswith("records[2], field amount")


@pytest.mark.slow
def test_a_join_takes_each_tables_rows(build, tmp_path):
    package, cutoff = related.shop(build), "2024-03-01T00:00:00Z"
    customers, others = related.tables(0, 60, 600)
    for name in ("orders", "reviews"):
        others[name] = [each for each in others[name] if each.get("at")]
    others["orders"] = [each for each in others["orders"] if "customer" in each]
    options = {"forecast": "idle=count(orders)==0", "horizon": "14d"}
    model = fitted(package, package.load(customers, joins=others, **options))
    wanted = model.predict(package.load(customers, joins=others, cutoff=cutoff))
    body = {"records": customers, "joins": others, "cutoff": cutoff}
    body = json.loads(json.dumps(body, default=lambda each: each.isoformat()))

    with serving(package, model, tmp_path) as server:
        rows = server.rows("/predict", body)
        assert alike(rows, [each | {"cutoff": cutoff} for each in wanted])
        inputs = [
            {"name": name, "datatype": "BYTES", "shape": [len(own)], "data": own}
            for name, own in ({"records": body["records"]} | body["joins"]).items()
        ]
        call = {"inputs": inputs, "parameters": {"cutoff": cutoff}}
        name = package.__name__.rpartition(".")[2]
        outputs = server.rows(f"/v2/models/{name}/infer", call)["outputs"]
        (idle,) = (each["data"] for each in outputs if each["name"] == "idle")
        assert idle == [row["idle"] for row in rows]

        body["joins"]["orders"][3]["total"] = "much"
        status, answer = server.call("/predict", body)
        assert status == 400 and answer["error"].startswith("orders[3], field total")
        del body["joins"]["orders"]
        assert "give the rows of 'orders'" in server.call("/predict", body)[1]["error"]


@pytest.mark.slow
def test_a_port_that_is_taken_is_refused(users, tmp_path):
    users.model.save(path := tmp_path / "m.safetensors")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = python("-m", "generated.user", "serve", "-m", path, "--port", port)

    assert result.returncode == 2
    assert f"cannot listen on 127.0.0.1, port {port}" in result.stderr
