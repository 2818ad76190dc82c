"""Small, seeded training runs."""

import random

import torch


def sample(package, make, count, seed):
    rng = random.Random(seed)
    return package.load([make(rng) for _ in range(count)])


def fitted(package, make, count=500, epochs=8, encoders=None, **config):
    """The network alone, so that trees cannot make up for a fault in it."""
    torch.manual_seed(0)
    model = package.Model(package.Config(**{"members": 1} | config), encoders)
    model.fit(
        sample(package, make, count, 0), epochs=epochs, blend=False, progress=False
    )
    return model


def scores(package, make, later=None, **options):
    """Those of the target `y` on fresh records, which `later` makes if it is given."""
    model = fitted(package, make, **options)
    return model.evaluate(sample(package, later or make, 400, 1))["y"]


def trained(package, data, **options):
    torch.manual_seed(0)
    model = package.Model(package.Config(members=1))
    history = model.fit(data, progress=False, **options)
    model.valid_loss = next(each.valid_loss for each in history if each.kept)
    return model


def score(model, data, name):
    """Also printed, so that `pytest -s` shows the figures."""
    (scores,) = model.evaluate(data).values()
    print(f"{name} {scores[name]:.3f}, validation loss {model.valid_loss:.3f}")
    return scores[name]
