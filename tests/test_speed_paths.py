"""The fast paths give what the plain ones do."""

import random
import time

import numpy as np
import pytest
import torch

from benchmarks import shapes, shop
from generated import thread, user

from .conftest import array, delimited, record, runtime, sample


def module(name):
    return runtime(user, name)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def gradients(model, data):
    model.zero_grad()
    (loss := model.loss(data)).backward()
    return loss, {n: p.grad for n, p in model.named_parameters() if p.grad is not None}


def assert_fusing_changes_nothing(package, model, data, monkeypatch):
    fusing = runtime(package, "tools.train.fusing")
    monkeypatch.setattr(fusing, "_FEWEST_EMPTY", 1)
    tables = [e.weight for e in model.modules() if type(e) is fusing.Embedding]
    before = [{*vars(each)} for each in model.modules()]
    plain = gradients(model, data)

    for sparse in ([], tables):
        with fusing.fusing(model.networks, sparse):
            loss, grads = gradients(model, data)
        assert any(each.is_sparse for each in grads.values()) == bool(sparse)
        dense = {name: each.to_dense() for name, each in grads.items()}
        torch.testing.assert_close((loss, dense), plain, rtol=1e-3, atol=1e-5)
    assert [{*vars(each)} for each in model.modules()] == before


@pytest.mark.parametrize("pooling", ["mean,max,soft_sum,count", "attention", "count"])
@pytest.mark.parametrize("package", [user, thread])
def test_fused_gradients_agree_with_torchs(package, pooling, monkeypatch):
    data = sample(package, 80)
    torch.manual_seed(0)
    config = package.Config(dim=20, depth=2, pooling=pooling)
    model = package.Model(config).calibrate(data)
    assert_fusing_changes_nothing(package, model, data, monkeypatch)

    # In a cycle, some embeddings are then too long.
    for each in model.modules():
        if hasattr(each, "longest"):
            each.longest = 1.0
    assert_fusing_changes_nothing(package, model, data, monkeypatch)


def test_fusing_suits_sequences_ties_and_absent_lists(build, monkeypatch):
    lists = {name: ["null", array("string")] for name in ("tags", "steps")}
    schema = record(**lists, y="boolean")
    package = build.avro(schema, "--target", "y", "--as", "steps=sequence")
    rng, choices = random.Random(0), [None, None, [], [], ["a"] * 3, [*"abcabcdefg"]]
    rows = [{name: rng.choice(choices) for name in lists} for _ in range(60)]
    data = package.load([each | {"y": rng.random() < 0.5} for each in rows])
    torch.manual_seed(0)
    model = package.Model().calibrate(data)

    assert_fusing_changes_nothing(package, model, data, monkeypatch)


def test_fused_rows_are_dropped_at_their_rates_and_independently():
    kept, rates = module("tools.train.fusing")._kept, np.array([0.5, 0.9, 1], "f")
    torch.manual_seed(0)
    rows = torch.arange(3).repeat_interleave(20_000)

    factors, again = (kept(rates, rows).view(3, -1).numpy() for _ in "ab")

    np.testing.assert_allclose((factors > 0).mean(1), rates, atol=0.01)
    np.testing.assert_allclose(factors.max(1), 1 / rates)
    others = [again[0], *(np.roll(factors[0], lag) for lag in range(1, 40))]
    assert np.abs(np.corrcoef(factors[0], others)[0, 1:]).max() < 0.03


def test_fused_sums_leave_out_only_the_dropped_rows():
    torch.manual_seed(0)
    table = module("leaves.vocabulary").Embedding(5)
    table.weight = torch.nn.Parameter(torch.randn(9, 5))
    shares = torch.rand(30) * (torch.rand(30) < 0.5)
    given = torch.tensor([0, 0, 7, 8, 30, 30]), torch.randint(9, (30,)), shares

    def run():
        sums = table.add_up(*given)
        return sums, torch.autograd.grad(sums.sin().sum(), table.weight)[0].to_dense()

    with module("tools.train.fusing").fusing([table], [table.weight]):
        fused = run()

    torch.testing.assert_close(fused, run())


def test_training_is_the_same_without_torchs_private_accessors(monkeypatch):
    data = sample(user, 80)

    def trained():
        torch.manual_seed(0)
        model = user.Model(user.Config(members=1))
        model.fit(data, epochs=1, progress=False)
        return model.embed(data)

    before = trained()
    monkeypatch.setattr(torch.Tensor, "_indices", property(lambda t: t.no_such_name))

    torch.testing.assert_close(trained(), before, rtol=1e-3, atol=1e-4)


def test_dense_updates_are_adamw():
    torch.manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(4, 5))
    theirs = torch.nn.Parameter(ours.detach().clone())
    adam = module("tools.train.optimiser")._Adam([ours], 2, 0.05)
    oracle = torch.optim.AdamW([theirs], 0.1, weight_decay=0.05)
    for step in range(1, 20):
        for weight in (ours, theirs):
            weight.sin().sum().backward()
        oracle.step()
        oracle.zero_grad()
        with torch.no_grad():
            adam.step(0.05, step)

    torch.testing.assert_close(ours, theirs)


def test_sparse_updates_are_adam_without_momentum():
    torch.manual_seed(0)
    dense = torch.nn.Parameter(torch.randn(12, 5))
    sparse = torch.nn.Parameter(dense.detach().clone())
    oracle = torch.optim.Adam([dense], 0.1, (0.0, 0.999), eps=1e-9)
    state = module("tools.train.optimiser")._SparseState(sparse)
    for step in range(1, 40):
        rows, signs = torch.randint(12, (4,)), torch.rand(4, 5) + 0.1
        for table in (dense, sparse):
            found = torch.nn.functional.embedding(rows, table, sparse=table is sparse)
            (found * signs).sum().backward()
        oracle.step()
        oracle.zero_grad()
        state.step(0.1, step)

    torch.testing.assert_close(sparse, dense, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [10, 10**6])
def test_renumbering_agrees_with_numpy(size):
    codes = np.random.default_rng(0).integers(size, size=30)

    firsts, numbers = module("data.columns").renumber(codes)

    np.testing.assert_equal(firsts, np.sort(np.unique(codes, return_index=True)[1]))
    np.testing.assert_equal(codes[firsts][numbers], codes)


def test_threads_change_neither_records_nor_errors(build, threads, monkeypatch):
    package, rng = build.files(shop.PROTO), random.Random(0)
    monkeypatch.setattr(
        runtime(package, "formats.protobuf.framing"), "CHUNK_BYTES", 4096
    )
    message = shop.message_class()
    payloads = [message(**shop.customer(rng)).SerializeToString() for _ in range(200)]
    damaged = [*payloads[:195], b"\n\1\xff", *payloads[195:]]
    results = []
    for count in (1, 3):
        threads(count)
        with pytest.raises(package.DataError, match="record 196.*UTF-8"):
            package.load(delimited(damaged)[:-5])
        with pytest.raises(package.DataError, match="record 200.*the file ends"):
            package.load(delimited(payloads)[:-5])
        results.append(package.load(delimited(payloads)).to_records())

    assert results[0] == results[1]
    assert len(results[0]) == 200


def test_a_loaded_batch_is_under_three_times_its_wire_size(build, tmp_path):
    shape = shapes.write("shop", tmp_path, 300, seed=0)
    package = build.files(shape.proto_schema)

    size = shapes.bytes_held(package.load(shape.delimited))

    assert shape.delimited.stat().st_size < size < 3 * shape.container.stat().st_size


@pytest.fixture
def by_torch(monkeypatch):
    """A model's predictions with the stand-ins out of the way."""

    def run(package, model, data):
        with monkeypatch.context() as patch:
            patch.setattr(runtime(package, "tools.serve.arrays"), "_MOST_ROWS", -1)
            return model.infer(data, model.heads)

    return run


def stands_in(package, model, data):
    prepared = model.featurise(data.examples)
    return runtime(package, "tools.serve.arrays").outputs(
        prepared, model.networks, model.heads
    )


def test_a_few_examples_score_as_torch_does(each_package, by_torch):
    package = each_package
    data = sample(package, 150)
    model = package.Model(package.Config(dim=22, depth=2, dropout=0.2, members=2))
    model.predict(data[0])
    model.fit(data, epochs=1, progress=False)

    for few in (data[:0], *data[:20], data[20:29]):
        assert stands_in(package, model, few) is not None
        torch.testing.assert_close(
            model.infer(few, model.heads),
            by_torch(package, model, few),
            atol=1e-5,
            rtol=1e-4,
        )


class Shifted(user.model.UserEncoder):
    def forward(self, *inputs):
        return super().forward(*inputs) + 1


class Squashed(user.model.UserNetwork):
    def forward(self, batch):
        return user.model.UserNetwork.forward(self, batch).tanh()


CHANGES = {
    "in place": lambda m: m.network.order.total.weight.data.mul_(3),
    "new data": lambda m: setattr(m.network.user.combine.bias, "data", torch.ones(64)),
    "new module": lambda m: setattr(
        m.network.user, "combine", type(m.network.user.combine)(m.config)
    ),
    "hook": lambda m: m.network.order.register_forward_hook(lambda *a: a[2] * 0),
    "subclass": lambda m: setattr(m.network.user, "__class__", Shifted),
    "own forward": lambda m: setattr(m.network, "__class__", Squashed),
    "head": lambda m: m.heads[0].register_forward_hook(lambda *a: a[2] + 1),
    "precision": lambda m: m.double(),
    "calibration": lambda m: m.calibrate(sample(user, 15)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_few_examples_see_changes_to_the_model(change, by_torch):
    data = sample(user, 60)
    model, few = user.Model().calibrate(data).eval(), data[:5]
    before = model.infer(few, model.heads)["churned"]

    CHANGES[change](model)
    after = model.infer(few, model.heads)["churned"]

    assert before.tolist() != after.tolist()
    np.testing.assert_allclose(after, by_torch(user, model, few)["churned"], atol=1e-5)


def test_a_few_examples_go_to_torch_if_it_hides_its_hooks(by_torch, monkeypatch):
    data = sample(user, 20)
    model = user.Model().calibrate(data).eval()
    expected = by_torch(user, model, data)
    # Calling a module would need it, but this one is never called.
    monkeypatch.delattr(model.network.user.combine.deeper, "_forward_hooks")

    assert stands_in(user, model, data) is None
    np.testing.assert_equal(model.infer(data, model.heads), expected)


@pytest.fixture(scope="module")
def wide(build):
    """Amounts, codes, flags and times, in a record and in the items of a list."""
    fields = {f"x{n}": ["null", "double"] for n in range(5)}
    fields |= {"code": "int", "other": "int", "on": "boolean", "name": "string"}
    fields["at"] = {"type": "long", "logicalType": "timestamp-millis"}
    items = array(record("Item", **fields))
    return build.avro(record(**fields, items=items, y="boolean"), "--target", "y")


@pytest.mark.parametrize(
    "case", ["plain", "members", "hook", "forward", "frozen", "tied", "gradient"]
)
def test_merged_fields_train_as_separate_ones_do(wide, monkeypatch, case):
    merging, rng = runtime(wide, "tools.train.merging"), random.Random(0)

    def row():
        own = {f"x{n}": rng.choice([None, rng.random()]) for n in range(5)}
        own |= {"code": rng.randrange(50), "other": rng.randrange(20), "name": "a"}
        return own | {"on": rng.random() < 0.5, "at": rng.randrange(10**12, 2 * 10**12)}

    def trained():
        torch.manual_seed(0)
        model = wide.Model(wide.Config(dim=8, members=1 + (case == "members")))
        encoder = [*model.calibrate(data).network.children()][-1]
        if case == "hook":
            encoder.on.register_forward_hook(lambda _, inputs, part: 2 * part.found())
        elif case == "forward":
            encoder.combine.register_forward_pre_hook(lambda _, parts: parts[:-3])
        elif case == "tied":
            encoder.x1.weight = encoder.x0.weight
        elif case == "gradient":
            encoder.x0.weight.register_hook(torch.neg)
        encoder.x0.weight.requires_grad_(case != "frozen")
        model.fit(data, epochs=2, blend=False, progress=False)
        return model

    made, usual = [], merging.Merging.lasting
    monkeypatch.setattr(
        merging.Merging, "lasting", lambda s: made.append(s) or usual(s)
    )
    # The two would draw different rows to drop.
    monkeypatch.setattr(runtime(wide, "tools.train.fusing"), "_kept", lambda *_: None)
    data = wide.load(
        [row() | {"items": [row()] * (n % 3), "y": n % 4 == 0} for n in range(600)]
    )
    merged = trained()
    monkeypatch.setattr(merging, "_FEWEST", 99)
    separate = trained()

    counts = [len(each.merged) for each in made]
    assert counts == [{"members": 4, "forward": 0, "tied": 1}.get(case, 2), 0]
    torch.testing.assert_close(
        merged.state_dict(), separate.state_dict(), rtol=1e-2, atol=1e-3, equal_nan=True
    )
    storages = [e.untyped_storage().data_ptr() for e in merged.parameters() if len(e)]
    assert len({*storages}) == len(storages)


def test_kernels_are_precompiled_for_the_types_that_training_gives_them():
    model = user.Model()
    model.fit(sample(user, 400), epochs=1, progress=False)
    tool = module("tools.cli.precompiling")

    for kernel, *arguments in tool.CALLS:
        types = tuple(map(tool.numba.typeof, arguments))
        assert types in tool.compiled(kernel).signatures, kernel.__name__


def test_precompiling_fills_an_empty_cache_and_ends_with_the_command(
    tmp_path, monkeypatch
):
    tool, started = module("tools.cli.precompiling"), []
    popen = tool.subprocess.Popen
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tool, "_CORES", 2)
    monkeypatch.setattr(
        tool.subprocess,
        "Popen",
        lambda *a, **k: started.append(popen(*a, **k)) or started[-1],
    )
    user.Model().fit(sample(user, 40), epochs=1, blend=False, progress=False)
    with tool.precompiling():
        assert not started

    monkeypatch.setattr(tool, "_is_cache_empty", lambda: True)
    with tool.precompiling():
        while not any(tmp_path.rglob("columns.measure*.nbc")):
            assert started[0].poll() is None
            time.sleep(0.1)

    assert started[0].returncode
