import importlib
import json
import random
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.packages import compile_and_import

from . import ARGUMENTS, FOLDER

WORDS = ["slow", "costly", "great", "broken", "fine", "thanks"]


def labelled(record, rng):
    """Words decide one target and a rule another, so that the blend keeps its parts."""
    words = rng.choices(WORDS, k=3)
    age = rng.randrange(18, 80)
    left = ("slow" in words) != (rng.random() < 0.1)
    spend = 30.0 * (age % 20 < 10) + rng.random()
    return record | {"note": " ".join(words), "age": age, "left": left, "spend": spend}


def freeze(name, model, rows):
    model.save(FOLDER / f"{name}.safetensors")
    (FOLDER / f"{name}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))


with tempfile.TemporaryDirectory() as folder:
    package = compile_and_import(Path(folder, "frozen_package"), *ARGUMENTS)
    sampler, checkpoint = (
        importlib.import_module(f"frozen_package._runtime.{name}")
        for name in ("tools.sample.sampler", "checkpoint")
    )
    name = f"format{checkpoint.FORMAT_VERSION}"
    if any(FOLDER.glob(f"{name}.*")):
        sys.exit(f"{name} is there already")
    torch.manual_seed(0)
    config = package.Config(dim=4, members=2, bins=3, token_dim=2, token_buckets=16)
    fitted, pretrained = package.Model(config), package.Model(config)
    rng, stored = random.Random(0), package.load(FOLDER / "records.pb")
    data = package.load([labelled(e, rng) for e in sampler.sample_records(fitted, 400)])

    fitted.fit(data, epochs=3, threshold="f1", interval=0.8, progress=False)
    freeze(name, fitted, fitted.predict(stored))
    pretrained.pretrain(data[:60], epochs=3, progress=False)
    freeze(f"{name}-pretrained", pretrained, pretrained.anomalies(stored))
