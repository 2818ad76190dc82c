"""Computing a minibatch's gradients; on a CUDA GPU, by replaying a recorded graph.

There, launching a step's hundreds of small kernels takes longer than running them. So
the whole step is recorded once, from drawing the rows to the last gradient. A minibatch
that is too large for the recording takes the ordinary way.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import Array
from ..errors import note
from ..preparing import nothing_for
from .objective import Objective
from .padding import Padded, Unpaddable

# From padded records to the loss, and then each parameter's gradient.
Work = Callable[[Tensor], Sequence[Tensor | None]]
Recorder = Callable[[Work, Tensor], Work]

# Fewer steps than this would not repay the recording.
_FEWEST_STEPS = 4
_SAMPLES = 200


def record_on_cuda(work: Work, records: Tensor) -> Work:
    """The results of each replay overwrite those of the last."""
    with torch.cuda.device(records.device):
        # Libraries set themselves up on first use, which cannot be recorded.
        side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(2):
                work(records)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # A failed capture leaves its stream as the current one, which this undoes.
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side):
            results = work(records)

    def replay(others: Tensor) -> Sequence[Tensor | None]:
        records.copy_(others, non_blocking=True)
        graph.replay()
        return results

    return replay


# By the type of the device.
RECORDERS: dict[str, Recorder] = {"cuda": record_on_cuda}


class Stepper:
    """Adds one network's gradients to the parameters, and returns the loss."""

    def __init__(self, network: nn.Module, objective: Objective) -> None:
        self._network, self.objective = network, objective
        self._padded: Padded | None = None
        self.has_failed = False

    def record(self, training: Array, steps: int) -> None:
        """Where the device can, get ready for `steps` minibatches of these examples."""
        nothing = nothing_for(self._network)
        recorder = RECORDERS.get(nothing.device.type)
        if not recorder or steps < _FEWEST_STEPS or _has_hooks(self._network):
            return
        rng, size = np.random.default_rng(0), -(-len(training) // steps)
        samples = list(rng.choice(training, (_SAMPLES, size)))
        modules = self._network, *self.objective.heads
        self._parameters = [
            p for m in modules for p in m.parameters() if p.requires_grad and p.numel()
        ]
        try:
            padded = Padded(self.objective.prepared, samples, nothing)
        except Unpaddable:
            return
        loss_of = self.objective.padded_loss(nothing.device)

        def work(records: Tensor) -> Sequence[Tensor | None]:
            loss = loss_of(self._network(padded.select(records)), records)
            grads = torch.autograd.grad(loss, self._parameters, allow_unused=True)
            # The fused optimiser needs each gradient laid out like its parameter.
            return loss.detach(), *(g if g is None else g.contiguous() for g in grads)

        first = padded.pad(next(filter(padded.fits, samples), training[:0]))
        try:
            self._replay = recorder(work, first.to(nothing.device))
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            note(f"note: training without a recorded graph, as that failed: {reason}")
            self.has_failed = True
        else:
            # The recording reads tensors that only `work` keeps alive.
            self._padded, self._work = padded, work

    def __call__(self, records: Array) -> Tensor:
        if self._padded is None or not self._padded.fits(records):
            embedding = self.objective.prepared.embed([self._network], records)
            own = self.objective.loss(embedding, records)
            torch.autograd.backward(own)
            return own.detach()
        loss, *grads = self._replay(self._padded.pad(records))
        for each, grad in zip(self._parameters, grads, strict=True):
            if grad is not None:
                each.grad = grad if each.grad is None else each.grad + grad
        assert loss is not None
        return loss.clone()


def _has_hooks(network: nn.Module) -> bool:
    """A replay would not call them."""
    return any(m._forward_hooks or m._forward_pre_hooks for m in network.modules())
