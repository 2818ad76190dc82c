"""Other devices. Without a GPU, the meta device stands in for one."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .conftest import runtime, sample


class LikeApples(TorchDispatchMode):
    """Their GPUs have no float64, and may make a non-blocking copy too late."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert not (options or {}).get("non_blocking")
        result = function(*arguments, **options or {})
        assert not (getattr(result, "is_meta", False) and result.dtype == torch.float64)
        return result


def test_a_step_reads_nothing_back_from_its_device(each_package, monkeypatch):
    """The meta device has shapes and no values, so any such reading raises."""
    data = sample(each_package, 40)
    model = each_package.Model().calibrate(data).to("meta")
    calibrated = runtime(each_package, "leaves.base").Calibrated
    monkeypatch.setattr(calibrated, "is_fitting", True)
    objective = runtime(each_package, "tools.train.objective").Objective

    with LikeApples():
        own, records = objective.of(model, data.to("meta")), np.arange(5)
        loss = own.loss(own.prepared.embed(model.networks, records), records)
        (loss + model.loss(data.to("meta"))).backward()

    assert loss.is_meta
    assert model.heads[0].weight.grad.is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_agrees_with_the_cpu(each_package):
    data = sample(each_package, 96)
    model = each_package.Model().calibrate(data)

    def run(data):
        model.zero_grad()
        model.loss(data).backward()
        grads = [p.grad.cpu().clone() for p in model.parameters() if p.grad is not None]
        return model.embed(data).cpu(), grads

    expected = run(data)
    model.cuda()

    for each in (data, data.to("cuda")):
        torch.testing.assert_close(run(each), expected, atol=1e-4, rtol=1e-3)
