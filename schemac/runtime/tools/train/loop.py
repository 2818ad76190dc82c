"""The training loop."""

from __future__ import annotations

import itertools
import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, astuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ...leaves.base import Calibrated
from ...model import BaseModel
from ...schema.errors import UsageError, note
from .early_stopping import EarlyStopping, Epoch
from .fusing import fusing
from .merging import Merging
from .minibatches import steps_of
from .objective import temper
from .optimiser import Optimiser
from .options import FitOptions, Progress
from .plans import Plan
from .processes import Ranks, Stepping
from .randomness import generators, seed_all, seeded
from .schedule import Schedule

# Looking at the loss waits for the device, so it is done once in this many steps.
_CHECK_EVERY = 32


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped the training. The model has the best weights so far."""


class Loop:
    def __init__(
        self,
        model: BaseModel,
        plan: Plan,
        options: FitOptions,
        rng: np.random.Generator,
        ranks: Ranks,
    ) -> None:
        self.model, self.options, self.rng, self.ranks = model, options, rng, ranks
        self.minibatches, self.validator = plan.minibatches, plan.validator
        self.networks = model.networks[: self.validator.members]
        self.schedule = Schedule.choose(
            self.minibatches.size,
            options.epochs,
            options.batch_size,
            options.learning_rate,
        )
        self._device = next(model.parameters()).device
        # DistributedDataParallel watches the model's own parameters.
        self._merging = Merging(
            self.networks, self.validator.objective, ranks.count == 1
        )
        self._optimiser = Optimiser(model, self.schedule, self._merging.merged)
        self._stopping = EarlyStopping()
        self._best: list[Tensor] = []
        # Within the epoch: the steps taken, and the sum of their losses.
        self._steps, self._total = 0, 0.0

    def run(self) -> list[Epoch]:
        """Train, and leave the model with the weights that validated best."""
        with self._merging.lasting():
            return self._run()

    def history(self) -> list[Epoch]:
        return self._stopping.history()

    def _run(self) -> list[Epoch]:
        self.model.zero_grad()
        if not self.ranks.is_first:
            seed_all(self.options.seed + self.ranks.number, self._device)
        self._resume()
        shows = self.options.progress and self.ranks.is_first
        self._bar = tqdm(
            initial=self._optimiser.steps,
            total=self.schedule.epochs * self.schedule.steps,
            unit="batch",
            disable=None if shows else True,
        )
        is_stopped = is_enough = False
        # A loss of someone's own may need more of torch, such as second derivatives.
        is_own = self.model.overrides("loss", "forward", "embed")
        fused = [] if is_own else self._merging.networks
        sparse = self._optimiser.large if self.ranks.count == 1 else []
        with (
            self._bar,
            _fitting(self.model),
            _deferring_ctrl_c() as ctrl_c,
            self.ranks.stepping(self.model, self._merging.networks) as stepping,
        ):
            while not (
                is_stopped or is_enough or self._stopping.is_over(self.schedule)
            ):
                self.model.train()
                with fusing(fused, sparse):
                    is_stopped = self._train(stepping, ctrl_c)
                is_enough = self._call_back(self._validate())
                if shows:
                    self._report()

        self._optimiser.restore(self._best)
        for head in self.validator.objective.heads:
            if head.name in self._stopping.factors:
                temper(head, self._stopping.factors[head.name])
        if is_stopped:
            raise Interrupted
        return self.history()

    def _train(self, stepping: Stepping, ctrl_c: threading.Event) -> bool:
        """What is left of an epoch. Says whether Ctrl-C cut it short."""
        self._order = self.rng.bit_generator.state
        buffers = self.minibatches.buffers(self.schedule.steps, self.rng)
        merge = self._merging.objective
        buffers = (each._replace(objective=merge(each.objective)) for each in buffers)
        steps = itertools.islice(steps_of(buffers), self._steps, None)
        losses: list[Tensor] = []
        file, none = self.options.state_file, [0] * len(self.networks)
        # A rank whose examples have run out takes empty steps, until all have.
        for step in itertools.chain(steps, itertools.repeat(None)):
            has_all = step and all(map(len, step.records))
            sizes = [*map(len, step.records)] if step and has_all else none
            is_due = file and self.ranks.is_first and file.is_due()
            *totals, stops, saves = self.ranks.sums(
                [*sizes, ctrl_c.is_set(), bool(is_due)]
            )
            if not any(totals):
                break
            losses.append(stepping(step if has_all else None, np.divide(sizes, totals)))
            self._optimiser.step()
            self._steps += 1
            self._bar.update()
            if stops or saves or self._steps % _CHECK_EVERY == 0:
                self._count(losses)
            if stops or saves:
                self._save()
            if stops:
                return True
        self._count(losses)
        return False

    def _count(self, losses: list[Tensor]) -> None:
        """One at a time, so that the sum does not depend on when it is taken."""
        for loss in self.ranks.sums(torch.stack(losses).tolist()) if losses else ():
            self._total += loss
        losses.clear()
        self._require_finite(self._total, "loss")

    def _require_finite(self, value: float, name: str) -> None:
        if not math.isfinite(value):
            raise UsageError(
                f"the {name} became {value} in epoch {len(self._stopping.losses) + 1}; "
                "try a lower learning rate"
            )

    def _validate(self) -> list[Tensor]:
        """Returns the weights that it validated."""
        self.model.eval()
        weights = self._optimiser.average()
        with self._optimiser.trying(weights):
            valid, factors = self.ranks.by_first(lambda: self.validator(self.networks))
        self._require_finite(valid or 0.0, "validation loss")
        loss = self._total / max(self._steps, 1)
        if self._stopping.add(loss, valid, factors, self.validator.margin):
            self._best = weights
        self._steps, self._total = 0, 0.0
        return weights

    def _call_back(self, weights: list[Tensor]) -> bool:
        """Whether a callback asks to stop. None can change what training draws."""
        if not (callbacks := self.options.callbacks):
            return False
        losses = self._stopping.losses
        progress = Progress(len(losses), *losses[-1], self.model)
        with self._optimiser.trying(weights), seeded(self.options.seed, self._device):
            answers = self.ranks.by_first(
                lambda: [_is_true(e(progress)) for e in callbacks]
            )
        return any(answers)

    def _save(self) -> None:
        if not self.options.state_file:
            return
        states = self.ranks.gather([e.get_state() for e in generators(self._device)])
        if not self.ranks.is_first:
            return
        tensors = self._optimiser.state()
        tensors |= {f"best/{index}": each for index, each in enumerate(self._best)}
        for rank, own in enumerate(states):
            tensors |= {f"random/{rank}/{i}": each for i, each in enumerate(own)}
        state = {
            "standing": asdict(self._stopping),
            "order": self._order,
            "steps": self._steps,
            "total": self._total,
        }
        with self._optimiser.trying(self._best or self._optimiser.means):
            self.options.state_file.save(self.model, state, tensors)

    def _resume(self) -> None:
        if not (file := self.options.state_file):
            return
        settings = [
            *astuple(self.schedule),
            *(self.minibatches.size, self.ranks.count, self._device.type),
            self.rng.bit_generator.state,
            *(self.minibatches.digest(), self.validator.objective.digest()),
        ]
        # Only the first rank need be able to see the file.
        saved = self.ranks.by_first(lambda: file.open(self.model, settings))
        if saved is None:
            return
        state, tensors = saved
        self._optimiser.adopt(tensors)
        best = (tensors.get(f"best/{i}") for i in range(len(self._optimiser.means)))
        self._best = [each.to(self._device) for each in best if each is not None]
        for index, each in enumerate(generators(self._device)):
            each.set_state(tensors[f"random/{self.ranks.number}/{index}"])
        self._stopping = EarlyStopping(**state["standing"])
        self.rng.bit_generator.state = state["order"]
        self._steps, self._total = state["steps"], state["total"]
        epoch = len(self._stopping.losses) + 1
        note(f"Resuming in epoch {epoch}, after its step {self._steps:,}.")

    def _report(self) -> None:
        count, epochs = len(self._stopping.losses), self.schedule.epochs
        loss, valid = self._stopping.losses[-1]
        text = f"epoch {count}/{epochs}, loss {loss:.4f}"
        if valid is not None:
            text += f", validation loss {valid:.4f}"
        if not self._bar.disable:
            self._bar.set_description_str(text)
        elif count % math.ceil(epochs / 10) == 0:
            # Without a terminal, a few plain lines suit a log better than a bar.
            print(text, file=sys.stderr)


def _is_true(answer: object) -> bool:
    """A logger may return anything, which must not end the training."""
    return isinstance(answer, bool | np.bool_) and bool(answer)


@contextmanager
def _fitting(model: nn.Module) -> Iterator[None]:
    modules = [each for each in model.modules() if isinstance(each, Calibrated)]
    for module in modules:
        module.is_fitting = True
    try:
        yield
    finally:
        for module in modules:
            module.is_fitting = False


@contextmanager
def _deferring_ctrl_c() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event. A second one stops at once.

    So it is with SIGTERM, where the program treats that as Ctrl-C.
    """
    pressed, usual = threading.Event(), signal.default_int_handler
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
    numbers = [each for each in numbers if signal.getsignal(each) == usual]

    def defer(number: int, _: object) -> None:
        pressed.set()
        signal.signal(number, usual)

    for each in numbers:
        signal.signal(each, defer)
    try:
        yield pressed
    finally:
        for each in numbers:
            signal.signal(each, usual)
