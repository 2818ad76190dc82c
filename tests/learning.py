"""Small, seeded training runs."""

import random

import torch


def sample(package, make, count, seed):
    rng = random.Random(seed)
    return package.load([make(rng) for _ in range(count)])


def fitted(package, make, count=500, epochs=8, encoders=None, **config):
    torch.manual_seed(0)
    model = package.Model(package.Config(**{"members": 1} | config), encoders)
    model.fit(sample(package, make, count, 0), epochs=epochs, progress=False)
    return model


def scores(package, make, later=None, **options):
    """Those of the target `y` on fresh records, which `later` makes if it is given."""
    model = fitted(package, make, **options)
    return model.evaluate(sample(package, later or make, 400, 1))["y"]
