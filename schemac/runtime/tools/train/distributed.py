"""Training in several processes, through DistributedDataParallel."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from ...data.columns import Array
from ...schema.errors import UsageError
from .minibatches import Step
from .processes import Ranks, Stepping

T = TypeVar("T")


def current_ranks() -> Ranks:
    is_group = distributed.is_available() and distributed.is_initialized()
    return Group() if is_group and distributed.get_world_size() > 1 else Ranks()


def is_launched() -> bool:
    """Whether torchrun, or a launcher like it, made this one of several processes."""
    has_address = {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return has_address and os.environ.get("WORLD_SIZE", "1") != "1"


def own_device(device: torch.device) -> torch.device:
    """Each of a machine's processes takes another of its GPUs."""
    if device.type != "cuda" or device.index is not None or not is_launched():
        return device
    number = int(os.environ.get("LOCAL_RANK", "0"))
    if 0 < torch.cuda.device_count() <= number:
        raise UsageError("there are more processes than GPUs; or use --device cpu")
    return torch.device("cuda", number)


@contextmanager
def joined(device: torch.device) -> Iterator[bool]:
    """Be in the launcher's process group, if any. Gives whether this is the first."""
    if not is_launched():
        yield True
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield distributed.get_rank() == 0
    except RuntimeError as error:
        if not re.search("Connection (closed|reset) by peer", str(error)):
            raise
        raise UsageError("another of the processes has stopped") from None
    # Not after an error, as the others may be waiting, and the launcher ends them.
    distributed.destroy_process_group()


class _Through(nn.Module):
    """DDP watches one `forward`, within which the model may be used in any way."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], Tensor]) -> Tensor:
        return work()


class Group(Ranks):
    def __init__(self) -> None:
        self.number, self.count = distributed.get_rank(), distributed.get_world_size()
        # Decisions go by gloo, so that they never wait for a GPU.
        is_gloo = distributed.get_backend() == "gloo"
        self._group = None if is_gloo else distributed.new_group(backend="gloo")

    def sums(self, values: Sequence[float]) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(totals, group=self._group)
        return totals.tolist()

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value, self._group)
        return values

    def by_first(self, work: Callable[[], T]) -> T:
        box: list[Any] = [None, None]
        try:
            box[0] = work() if self.is_first else None
        except UsageError as error:
            box[1] = error
        distributed.broadcast_object_list(box, 0, self._group)
        if box[1]:
            raise box[1]
        result: T = box[0]
        return result

    def unify(self, model: nn.Module) -> None:
        own = model.state_dict()
        model.load_state_dict(self.by_first(lambda: {n: own[n].cpu() for n in own}))

    @contextmanager
    def stepping(
        self, model: nn.Module, networks: Sequence[nn.Module]
    ) -> Iterator[Stepping]:
        wrap: Any = nn.parallel.DistributedDataParallel
        # The buffers never change. torch has renamed the option that says so.
        is_new = "forward_sync_buffers" in inspect.signature(wrap).parameters
        buffers = {"forward_sync_buffers" if is_new else "broadcast_buffers": False}
        # A rank's minibatch may lack a whole subtree, whose weights then go unused.
        shared = wrap(_Through(model), find_unused_parameters=True, **buffers)
        anything = [p for p in model.parameters() if p.requires_grad][-1]

        def loss_of(step: Step | None, shares: Array) -> Tensor:
            if step is None:
                return anything.sum() * 0
            objective = step.buffer.objective
            losses = [
                objective.loss_of(network, records) * float(share)
                for network, records, share in zip(
                    networks, step.records, shares, strict=True
                )
            ]
            # DDP takes the mean over the ranks, whose minibatches differ in size.
            return torch.stack(losses).sum() * self.count

        def run(step: Step | None, shares: Array) -> Tensor:
            loss: Tensor = shared(functools.partial(loss_of, step, shares))
            torch.autograd.backward(loss)
            return loss.detach() / (self.count * len(networks))

        yield run
