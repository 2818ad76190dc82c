"""The logic of the GPU's way of training, on a CPU; and where there is one, on a GPU."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from generated import user

from .conftest import array, record, runtime, sample

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def record_by_tracing(work, records):
    """Like a CUDA graph, this replays the operations and none of the Python."""
    work(records)
    return make_fx(work)(records)


def never_record(work, records):
    return work


@pytest.fixture
def like_a_gpu(monkeypatch):
    def arrange(package, recorder=record_by_tracing):
        monkeypatch.setattr(runtime(package, "nn.fused"), "applies", lambda _: False)
        monkeypatch.setitem(
            runtime(package, "fitting.stepping").RECORDERS, "cpu", recorder
        )

    return arrange


@pytest.fixture
def package(each_package):
    return each_package


def gradients(model, step, records):
    model.zero_grad()
    loss = step(records)
    return loss, {
        name: torch.zeros_like(each) if each.grad is None else each.grad.clone()
        for name, each in model.named_parameters()
    }


def steppers(package, model, data):
    stepper = runtime(package, "fitting.stepping").Stepper
    ordinary, recorded = (stepper(model.network, model._objective(data)) for _ in "ab")
    recorded.record(np.arange(len(data)), 8)
    return ordinary, recorded


@pytest.mark.parametrize(
    ("pooling", "recorder"),
    [("mean,max,soft_sum,count", record_by_tracing), ("attention,sum", never_record)],
)
def test_a_replayed_step_gives_the_ordinary_gradients(
    package, pooling, recorder, like_a_gpu
):
    like_a_gpu(package, recorder)
    data, rng = sample(package, 96), np.random.default_rng(1)
    model = (
        package.Model(package.Config(dim=8, pooling=pooling)).calibrate(data).double()
    )
    ordinary, recorded = steppers(package, model, data)

    batches = [rng.permutation(96)[:size] for size in (12, 11, 1, 12, 40)]

    assert [recorded._padded.fits(each) for each in batches] == [True] * 4 + [False]
    for records in batches:
        expected = gradients(model, ordinary, records)
        actual = gradients(model, recorded, records)
        torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-5)


def test_padding_stays_out_of_a_sequence(build, like_a_gpu):
    package = build.avro(
        record(xs=array("float"), y="boolean"), "--as", "xs=sequence", "--target", "y"
    )
    like_a_gpu(package, never_record)
    data = sample(package, 96)
    model = package.Model().calibrate(data)

    expected, actual = (
        gradients(model, step, np.arange(9)) for step in steppers(package, model, data)
    )

    torch.testing.assert_close(actual, expected)


def test_a_step_reads_nothing_back_from_its_device(package, monkeypatch):
    """The meta device has shapes and no values, so any such reading raises."""
    data, ran = sample(package, 40), []
    model = package.Model().calibrate(data).to("meta")
    monkeypatch.setattr(
        runtime(package, "nn.calibrated").Calibrated, "is_fitting", True
    )
    recorders = runtime(package, "fitting.stepping").RECORDERS
    monkeypatch.setitem(recorders, "meta", lambda work, first: ran.append(work(first)))

    ordinary, _ = steppers(package, model, data.to("meta"))

    assert ran[0][0].is_meta
    assert ordinary(np.arange(5)).is_meta


def test_a_minibatch_with_a_huge_bag_does_not_fit(like_a_gpu):
    like_a_gpu(user, never_record)
    records = sample(user, 1000).to_records()
    records[7]["interests"] = ["x"] * 5000
    data = user.load(records)
    model = user.Model().calibrate(data)
    stepper = runtime(user, "fitting.stepping").Stepper(
        model.network, model._objective(data)
    )

    stepper.record(np.arange(8, 1000), 50)

    assert stepper._padded.fits(np.arange(8, 28))
    assert not stepper._padded.fits(np.arange(20))


def test_fit_learns_from_padded_steps(like_a_gpu):
    replays = []

    def recorder(work, first):
        return lambda records: replays.append(records) or work(records)

    like_a_gpu(user, recorder)
    data, model = sample(user, 1200), user.Model(user.Config(members=2))

    model.fit(data[:900], epochs=4, progress=False)

    assert len(replays) > 0.8 * 2 * 4 * 26
    assert model.evaluate(data[900:])["churned"]["accuracy"] > 0.75


def test_fit_goes_on_when_recording_fails(like_a_gpu, caplog):
    def refuse(work, first):
        raise RuntimeError("out of memory\nand more")

    like_a_gpu(user, refuse)
    caplog.set_level("INFO")

    history = user.Model(user.Config(members=1)).fit(
        sample(user, 200), epochs=3, progress=False
    )

    assert history[-1].loss < history[0].loss
    assert "as that failed: out of memory\n" in caplog.text


@needs_gpu
def test_a_gpu_agrees_with_the_cpu(package):
    data, records = sample(package, 96), np.arange(10)
    model = package.Model().calibrate(data)
    expected = model.embed(data), gradients(
        model, steppers(package, model, data)[0], records
    )

    model.cuda()
    for step in steppers(package, model, data.to("cuda")):
        actual = model.embed(data), gradients(model, step, records)
        torch.testing.assert_close(
            actual, expected, atol=1e-4, rtol=1e-3, check_device=False
        )
    assert step._padded.fits(records)
