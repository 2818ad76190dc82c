"""The state of torch's random numbers, on the CPU and on the model's GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def generators(device: torch.device) -> list[torch.Generator]:
    gpus = (
        [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    )
    return [torch.default_generator, *gpus]


def seed_all(seed: int, device: torch.device) -> None:
    for each in generators(device):
        each.manual_seed(seed % 2**64)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from this seed, and leave the caller's random numbers as they were."""
    before = [(each, each.get_state()) for each in generators(device)]
    seed_all(seed, device)
    try:
        yield
    finally:
        for each, state in before:
            each.set_state(state)
