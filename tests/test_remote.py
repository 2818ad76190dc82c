"""Files at URLs, and writes that fail. The object stores are stand-ins on loopback."""

import errno
import gzip
import io
import json
import pickle
import resource
import sys
import threading
import uuid
import zipfile
from email import message_from_bytes
from functools import partial
from http.server import (
    BaseHTTPRequestHandler,
    SimpleHTTPRequestHandler,
    ThreadingHTTPServer,
)
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import pytest
import torch
from fsspec.implementations.memory import MemoryFileSystem
from generated._runtime.tools.connect import remote
from torch.utils.data import DataLoader

from generated import user
from generated._runtime.formats.finding import find_files, size_of
from generated._runtime.schema.errors import CheckpointError, DataError, UsageError
from generated._runtime.storage import replacing

from .conftest import rows_of, sample
from .random_arrow import inferred, parquet


@pytest.fixture(scope="module")
def users():
    records = sample(user, 90).to_records()
    return [each | {"id": f"u{i}"} for i, each in enumerate(records)]


def as_delimited(records):
    user.loader.reader.write(records, stream := io.BytesIO(), False)
    return stream.getvalue()


def as_parquet(records):
    return parquet(inferred(records), row_group_size=10)


@pytest.fixture
def s3(monkeypatch, tmp_path):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    fsspec.filesystem("s3").mkdir(bucket := uuid.uuid4().hex)
    yield f"s3://{bucket}"
    server.stop()


class CloudStorage(BaseHTTPRequestHandler):
    """As much of Google's JSON API as gcsfs needs for one bucket."""

    def handle_any(self):
        objects, url = self.server.objects, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        bucket, _, name = url.path.partition("/b/")[2].partition("/o")
        name = unquote(name[1:])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def about(name):
            own = {"bucket": bucket, "name": name, "size": str(len(objects[name]))}
            return own | ({"contentEncoding": "gzip"} if "encoded" in name else {})

        if bucket == "private":
            return self.reply(403, {"error": {"code": 403, "message": "no permission"}})
        if bucket.strip("/") != "lake" or (name and name not in objects):
            return self.reply(404, {"error": {"code": 404, "message": "Not Found"}})
        if self.command == "POST":
            head = f"Content-Type: {self.headers['Content-Type']}\n\n".encode()
            described, content = message_from_bytes(head + body).get_payload()
            name = json.loads(described.get_payload())["name"]
            objects[name] = content.get_payload(decode=True)
            return self.reply(200, about(name))
        if self.command == "DELETE":
            return self.reply(200, objects.pop(name)[:0])
        if query.get("alt") == "media" and "encoded" in name:
            return self.reply(200, gzip.decompress(objects[name]))
        if query.get("alt") == "media":
            first, last = self.headers.get("Range", "bytes=0-")[6:].split("-")
            return self.reply(200, objects[name][int(first) : int(last or 2**40) + 1])
        if name:
            return self.reply(200, about(name))
        prefix, items, folders = query.get("prefix", ""), [], set()
        for each in sorted(each for each in objects if each.startswith(prefix)):
            step, slash, _ = each[len(prefix) :].partition("/")
            if slash and query.get("delimiter"):
                folders.add(f"{prefix}{step}/")
            else:
                items.append(about(each))
        listing = {"kind": "storage#objects", "name": bucket, "items": items}
        return self.reply(200, listing | {"prefixes": sorted(folders)})

    do_GET = do_POST = do_DELETE = handle_any

    def reply(self, status, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def gs(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), CloudStorage)
    server.objects = {}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    # Otherwise gcsfs may ask the metadata server, and Google's gRPC service.
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint)
    for protocol in ("gs", "gcs"):
        options = {"token": "anon", "endpoint_url": endpoint}
        monkeypatch.setitem(fsspec.config.conf, protocol, options)
    yield "gs://lake"
    server.shutdown()
    server.server_close()


@pytest.fixture
def memory():
    return f"memory://{uuid.uuid4().hex}"


@pytest.fixture
def file(tmp_path):
    return f"file://{tmp_path}/remote"


SERVICES = [pytest.param(each, marks=pytest.mark.services) for each in ("s3", "gs")]


@pytest.fixture(params=["memory", "file", *SERVICES])
def store(request):
    return request.getfixturevalue(request.param)


def put(url, content):
    with replacing(url) as stream:
        stream.write(content)


def held(url):
    system, path = fsspec.core.url_to_fs(url)
    system.invalidate_cache()
    return {name[len(path) + 1 :]: system.cat_file(name) for name in system.find(path)}


def test_files_folders_and_globs(store, users):
    contents = {
        "a/1.pb": as_delimited(users[:30]),
        "a/2.gz": gzip.compress(as_delimited(users[30:60])),
        "a-b/3.parquet": as_parquet(users[60:]),
    }
    for name, content in (
        contents | {"a/_SUCCESS": b"x", "_temporary/4.pb": b"x"}
    ).items():
        put(f"{store}/data/{name}", content)

    for pattern in ("data", "data/", "data/*", "data/**", "data/a*/[123].*"):
        assert find_files(f"{store}/{pattern}") == [
            f"{store}/data/{n}" for n in contents
        ]
    files = pickle.loads(pickle.dumps(find_files(f"{store}/data")))
    sizes = list(map(len, contents.values()))
    assert list(map(size_of, files)) == sizes
    assert user.load(files).to_records() == users
    assert user.load(f"{store}/**/a/*.pb").to_records() == users[:30]
    with pytest.raises(DataError, match="data/b.pb: no such file"):
        user.load(f"{store}/data/b.pb")
    with pytest.raises(DataError, match="no file matches"):
        user.load(f"{store}/data/*.avro")


@pytest.mark.services
def test_an_object_that_google_unpacks_as_it_sends_it(gs):
    text = "".join(f'{{"age": {n}}}\n' for n in range(1000))
    put(f"{gs}/encoded.jsonl", gzip.compress(text.encode()))

    assert len(user.load(f"{gs}/encoded.jsonl", on_error="skip")) == 1000


class Account(MemoryFileSystem):
    """As in Azure's abfs://CONTAINER@ACCOUNT/, paths leave the account out."""

    protocol = "account"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(
            path.replace("account://", "").replace("@me", "")
        )

    @staticmethod
    def _get_kwargs_from_urls(url):
        assert "@me" in url
        return {}


def test_urls_with_an_account(users):
    fsspec.register_implementation("account", Account, clobber=True)
    top = f"account://{uuid.uuid4().hex}@me"
    put(f"{top}/data/1.pb", as_delimited(users))

    for rest in ("", "/", "/data", "/data/", "/d*/*.pb"):
        assert find_files(top + rest) == [f"{top}/data/1.pb"]
    assert user.load(top).to_records() == users


def test_chains_of_urls(users, tmp_path, monkeypatch, memory):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.pb", as_delimited(users[:50]))
        archive.writestr("in/b.parquet", as_parquet(users[50:]))
    put(f"{memory}/data.zip", (tmp_path / "data.zip").read_bytes())
    put(f"{memory}/all/a.pb", as_delimited(users))

    assert user.load("zip://a.pb::data.zip").to_records() == users[:50]
    for url in (
        "zip://::data.zip",
        f"zip://*::{memory}/data.zip",
        f"simplecache::{memory}/all",
    ):
        assert user.load(url).to_records() == users


@pytest.mark.parametrize("form", [as_delimited, as_parquet])
def test_a_web_server_with_no_ranges(users, tmp_path, form):
    large = [each | {"id": uuid.uuid4().hex * 2500} for each in users]
    (tmp_path / "data").write_bytes(form(large))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)

    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        data = user.load(f"http://127.0.0.1:{server.server_port}/data?signed=1")
        server.shutdown()

    assert data.to_records() == large


def test_checkpoints(store, users):
    data = user.load(users)
    for _ in range(2):
        model = user.Model().calibrate(data).eval()
        model.save(f"{store}/model")
        loaded = user.Model.load(f"{store}/model").eval()
        assert torch.equal(loaded.embed(data), model.embed(data))
    assert list(held(store)) == ["model"]
    put(f"{store}/junk", b"junk")
    for name, message in {"none": "no such file", "junk": "damaged"}.items():
        with pytest.raises(CheckpointError, match=f"{store}/{name}: {message}"):
            user.Model.load(f"{store}/{name}")


@pytest.mark.parametrize("store", ["memory", *SERVICES], indirect=True)
def test_the_commands(store, users, command):
    data, model, labels, rows = (
        f"{store}/{n}" for n in ("u.pb", "m", "l.csv", "o.jsonl")
    )
    put(data, as_delimited(users))
    put(
        labels,
        "\n".join(
            ["id,vip", *(f"{u['id']},{i % 2}" for i, u in enumerate(users))]
        ).encode(),
    )
    table = "--labels", labels, "--key", "id", "--label", "vip"

    assert command(user, "train", data, "-o", model, "--epochs", 1, *table)[0] == 0
    assert command(user, "predict", data, "-m", model, "-o", rows)[0] == 0

    assert ["vip" in row for row in rows_of(held(store)["o.jsonl"].decode())] == [
        True
    ] * 90
    assert sorted(held(store)) == ["l.csv", "m", "o.jsonl", "u.pb"]
    for output, message in {
        data: "replace one of the inputs",
        store: "is a folder",
    }.items():
        code, _, errors = command(user, "predict", data, "-m", model, "-o", output)
        assert code == 2 and message in errors


def test_removing(store, tmp_path):
    for path in (f"{store}/state", str(tmp_path / "state")):
        put(path, b"")
        assert remote.exists(path)
        remote.remove(path)
        assert not remote.exists(path)


def test_a_failure_while_writing_changes_nothing(store):
    put(f"{store}/old", b"old")

    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), replacing(f"{store}/{name}") as stream:
            stream.write(b"half")
            stream.flush()
            raise KeyboardInterrupt

    assert held(store) == {"old": b"old"}


def test_an_upload_that_breaks_off_changes_nothing(memory, monkeypatch):
    def put_half(system, local, path):
        system.pipe_file(path, b"ha")
        raise ConnectionError("reset")

    put(f"{memory}/old", b"old")
    monkeypatch.setattr(type(fsspec.filesystem("memory")), "put_file", put_half)

    with pytest.raises(OSError, match="reset"):
        put(f"{memory}/old", b"half")

    assert held(memory) == {"old": b"old"}


@pytest.mark.parametrize("form", [as_delimited, as_parquet])
def test_a_download_that_breaks_off_is_never_skipped(memory, users, monkeypatch, form):
    put(f"{memory}/data", form(users))
    stored, reads = fsspec.filesystem("memory").open(f"{memory}/data"), iter(range(2))

    def read(size):
        if next(reads, None) is None:
            raise TimeoutError("too slow")
        return io.BytesIO.read(stored, size if form is as_parquet else 500)

    monkeypatch.setattr(stored, "read", read)
    with pytest.raises(DataError, match=r"data: the file is unreadable \(too slow\)"):
        user.load(f"{memory}/data", on_error="skip")


@pytest.mark.parametrize("size", [2_000, 100_000])
def test_a_full_disk_changes_nothing(tmp_path, size):
    """A small file fails only when it is flushed."""
    put(tmp_path / "old", b"old")
    limits, codes = resource.getrlimit(resource.RLIMIT_FSIZE), []

    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        for name in ("old", "new"):
            with pytest.raises(OSError) as caught:
                put(tmp_path / name, bytes(size))
            codes.append(caught.value.errno)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert codes == [errno.EFBIG] * 2
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {
        "old": b"old"
    }


@pytest.mark.parametrize(
    ("protocol", "package"), [("s3", "s3fs"), ("gs", "gcsfs"), ("memory", "fsspec")]
)
def test_a_missing_backend(monkeypatch, command, protocol, package):
    monkeypatch.setitem(sys.modules, package, None)

    code, _, errors = command(user, "sample", "-o", f"{protocol}://b/x.pb")

    assert (code, errors) == (
        2,
        f"error: opening {protocol}:// needs {package}. Run: pip install {package}\n",
    )


def test_an_unknown_protocol():
    with pytest.raises(UsageError, match="s4://b/x: Protocol not known"):
        user.load("s4://b/x")


@pytest.mark.parametrize("store", SERVICES, indirect=True)
def test_a_missing_bucket(store, command, users, tmp_path):
    (tmp_path / "u.pb").write_bytes(as_delimited(users))
    url = f"{store}-none/x"

    for arguments in ([url, "-o", "m"], [f"{url}*", "-o", "m"], ["u.pb", "-o", url]):
        code, _, errors = command(user, "train", *arguments)
        assert code == 2 and f"error: {url}" in errors and "no such bucket" in errors


@pytest.mark.services
def test_denied_access(gs, s3, monkeypatch):
    put(f"{s3}/x", b"")
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)

    for url in ("gs://private/x", f"{s3}/x"):
        with pytest.raises(DataError, match=f"{url}: access denied"):
            user.load(url)
        with pytest.raises(OSError, match="access denied"):
            put(url, b"")


@pytest.mark.parametrize("store", SERVICES, indirect=True)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_can_read(store, users):
    put(f"{store}/1", as_parquet(users[:50]))
    put(f"{store}/2", as_delimited(users[50:]))
    files = find_files(store)
    assert user.load(files).to_records() == users

    workers = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    batches = DataLoader(user.Dataset(store), batch_size=None, **workers)
    read = [each for batch in batches for each in batch.to_records()]
    assert sorted(read, key=users.index) == users
    assert user.load(files).to_records() == users
