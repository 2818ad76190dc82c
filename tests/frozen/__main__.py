import importlib
import json
import tempfile
from pathlib import Path

import torch

from benchmarks.packages import compile_and_import

from . import ARGUMENTS, FOLDER

with tempfile.TemporaryDirectory() as folder:
    package = compile_and_import(Path(folder, "frozen_package"), *ARGUMENTS)
    testing = importlib.import_module("frozen_package._runtime.testing")
    torch.manual_seed(0)
    config = package.Config(dim=4, members=2, bins=3, token_dim=2, token_buckets=16)
    model = package.Model(config)
    records = list(testing.sample_records(model, 100))
    model.fit(package.load(records), epochs=10, learning_rate=0.02, progress=False)
    model.save(FOLDER / "format1.safetensors")

    stored = testing.written(package.loader.reader, records[:6])
    (FOLDER / "records.pb").write_bytes(stored)
    rows = model.predict(package.load(stored, format="delimited"))
    (FOLDER / "format1.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
