"""Time to learn a new field, from the old checkpoint and from scratch.

    OMP_NUM_THREADS=1 python -m benchmarks.evolution [--records N] [--seeds N]

The old schema is the shop's without `Order.returned`, which one of the two causes of
churn depends on. The old model is trained on other records than the new ones.
"""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from . import shop
from .packages import compile_and_import

_ALONE = {"blend": False, "progress": False}
_EPOCHS = (1, 2, 4, 8)


def main(records: int, seeds: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        earlier = folder / "shop.proto"
        earlier.write_text(re.sub(r".*returned = .*\n", "", shop.PROTO.read_text()))
        old, new = (
            compile_and_import(folder / "evolving", each, "--target", "churned")
            for each in (earlier, shop.PROTO)
        )
        files = [shop.write(folder, records, seed)[0] for seed in range(3)]
        past = old.load(files[0], allow_unknown_fields=True)
        present, test = new.load(files[1]), new.load(files[2])

        results: dict[tuple[int, bool], list[tuple[float, float]]] = {}
        for seed in range(seeds):
            torch.manual_seed(seed)
            model = old.Model(old.Config(members=1))
            model.fit(past, seed=seed, **_ALONE)
            model.save(folder / "old")
            print(f"old model: {_accuracy(new.Model.load(folder / 'old'), test):.3f}")
            for epochs in _EPOCHS:
                for is_warm in (True, False):
                    torch.manual_seed(seed)
                    start = time.process_time()
                    model = (
                        new.Model.load(folder / "old")
                        if is_warm
                        else new.Model(new.Config(members=1))
                    )
                    model.fit(present, epochs=epochs, seed=seed, **_ALONE)
                    result = time.process_time() - start, _accuracy(model, test)
                    results.setdefault((epochs, is_warm), []).append(result)

    print("| epochs | `--init`: CPU s | accuracy | from scratch: CPU s | accuracy |")
    print("|---|---|---|---|---|")
    for epochs in _EPOCHS:
        cells = [_cells(results[epochs, is_warm]) for is_warm in (True, False)]
        print(f"| {epochs} | {' | '.join(cells)} |")


def _accuracy(model: Any, test: Any) -> float:
    return float(model.evaluate(test)["churned"]["accuracy"])


def _cells(results: list[tuple[float, float]]) -> str:
    seconds, scores = zip(*results, strict=True)
    middle, spread = statistics.median, f"{min(scores):.3f} to {max(scores):.3f}"
    return f"{middle(seconds):.1f} | {middle(scores):.3f} ({spread})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=3)
    main(**vars(parser.parse_args()))
