"""The peer: a nested network as a careful person would write it in PyTorch.

It is built from plain dicts. Each module has `encode`, from values to tensors, and a
`forward` that takes those tensors and the rows of a minibatch.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

DIM = 64
_BUCKETS = 16_384
Values = Sequence[Any]


def _ranges(offsets: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    sizes = offsets[rows + 1] - offsets[rows]
    owners = torch.repeat_interleave(sizes)
    shifts = offsets[rows] - sizes.cumsum(0) + sizes
    return torch.arange(len(owners), device=rows.device) + shifts[owners], sizes, owners


def _offsets(lists: Values) -> Tensor:
    return torch.tensor(np.cumsum([0, *map(len, lists)]))


def _dense(width: int) -> nn.Module:
    layers = nn.Linear(width, DIM), nn.LayerNorm(DIM), nn.GELU(), nn.Dropout(0.05)
    return nn.Sequential(*layers)


class Number(nn.Module):
    def __init__(self, values: Values) -> None:
        super().__init__()
        x = np.array(values, np.float64)
        self.mean, self.std = np.nanmean(x), np.nanstd(x) or 1.0
        edges = np.unique(np.nanquantile((x - self.mean) / self.std, np.arange(9) / 8))
        self.register_buffer("low", torch.tensor(edges[:-1]).float())
        self.register_buffer("step", torch.tensor(np.diff(edges)).float())
        self.width = 1 + len(edges)

    def encode(self, values: Values) -> Any:
        scores = (np.array(values, np.float64) - self.mean) / self.std
        return torch.from_numpy(scores).float()

    def forward(self, scores: Tensor, rows: Tensor) -> Tensor:
        x = scores[rows, None]
        ramps = ((x - self.low) / self.step).clamp(0, 1) * 2 - 1
        return torch.cat([x.clamp(-5, 5), ramps, x.isnan().float()], 1).nan_to_num()


class Category(nn.Module):
    def __init__(self, seen: Values) -> None:
        super().__init__()
        self.index = {value: place for place, value in enumerate(seen, 1)}
        self.width = len(seen) + 1

    def encode(self, values: Values) -> Any:
        return torch.tensor([self.index.get(v, 0) for v in values], dtype=torch.long)

    def forward(self, codes: Tensor, rows: Tensor) -> Tensor:
        return F.one_hot(codes[rows], self.width).float()


class Text(nn.Module):
    width = DIM

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.EmbeddingBag(_BUCKETS, DIM, mode="sum")
        nn.init.normal_(self.table.weight, std=0.02)

    def encode(self, values: Values) -> Any:
        index: dict[str, int] = {}
        codes = [index.setdefault(each or "", len(index)) for each in values]
        hashed = [self._hashes(each) for each in index]
        tokens = [token for each in hashed for token in each]
        tensors = (torch.tensor(each, dtype=torch.long) for each in (codes, tokens))
        return *tensors, _offsets(hashed)

    def _hashes(self, text: str) -> list[int]:
        words = [f"w{each}" for each in re.findall(r"\w+", text.lower())]
        grams = [f"^^{text}$$"[i : i + 3] for i in range(len(text) + 2)]
        return [zlib.crc32(e.encode()) % _BUCKETS for e in (f"v{text}", *words, *grams)]

    def forward(self, encoded: Any, rows: Tensor) -> Tensor:
        codes, tokens, offsets = encoded
        distinct, back = codes[rows].unique(return_inverse=True)
        picks, sizes, _ = _ranges(offsets, distinct)
        return self.table(tokens[picks], sizes.cumsum(0) - sizes)[back]


class Product(nn.Module):
    width = DIM

    def __init__(self, values: Values) -> None:
        super().__init__()
        filled = (
            k for v in values for k, x in (v or {}).items() if x not in (None, [])
        )
        self.names = list(dict.fromkeys(filled))
        self.fields = nn.ModuleList(map(_build, self._columns(values)))
        self.layer = _dense(sum(each.width for each in self.fields))

    def _columns(self, values: Values) -> Iterator[Values]:
        return ([(v or {}).get(name) for v in values] for name in self.names)

    def encode(self, values: Values) -> Any:
        pairs = zip(self.fields, self._columns(values), strict=True)
        return tuple(field.encode(column) for field, column in pairs)

    def forward(self, encoded: Any, rows: Tensor) -> Tensor:
        pairs = zip(self.fields, encoded, strict=True)
        return self.layer(torch.cat([field(each, rows) for field, each in pairs], 1))


class Bag(nn.Module):
    width = DIM

    def __init__(self, values: Values) -> None:
        super().__init__()
        self.item = Product(self._items(values))
        self.layer = _dense(2 * DIM + 1)

    def _items(self, values: Values) -> Values:
        items = (item for each in values for item in each or ())
        return [each if isinstance(each, dict) else {"item": each} for each in items]

    def encode(self, values: Values) -> Any:
        offsets = _offsets([each or () for each in values])
        return offsets, self.item.encode(self._items(values))

    def forward(self, encoded: Any, rows: Tensor) -> Tensor:
        picks, sizes, owners = _ranges(encoded[0], rows)
        x = self.item(encoded[1], picks)
        zero, index = x.new_zeros(len(rows), DIM), owners[:, None].expand_as(x)
        mean = zero.index_add(0, owners, x) / sizes.clamp(min=1)[:, None]
        top = zero.scatter_reduce(0, index, x, "amax", include_self=False)
        return self.layer(torch.cat([mean, top, sizes[:, None].log1p()], 1))


def _build(values: Values) -> Any:
    first = next(each for each in values if each is not None)
    if isinstance(first, dict | list):
        return Product(values) if isinstance(first, dict) else Bag(values)
    if not isinstance(first, str):
        return Number(values)
    seen = Counter(values)
    return Category(list(seen)) if len(seen) <= 100 else Text()


def _moved(encoded: Any, device: str) -> Any:
    if isinstance(encoded, tuple):
        return tuple(_moved(each, device) for each in encoded)
    return encoded.to(device)


class Classifier(nn.Module):
    """Learns a flag from the other keys of some dicts."""

    def __init__(self, records: Values, target: str, device: str = "cpu") -> None:
        super().__init__()
        self.body = Product([r | {target: None} for r in records])
        self.head = nn.Linear(DIM, 2)
        self.device = device
        self.to(device)
        self.encoded = _moved(self.body.encode(records), device)
        self.labels = torch.tensor([int(r[target]) for r in records], device=device)

    def learn(self, steps: int, batch_size: int) -> None:
        self.train()
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, 5e-3, total_steps=steps, pct_start=0.1
        )
        for _ in range(steps):
            rows = torch.randint(len(self.labels), (batch_size,), device=self.device)
            logits = self.head(self.body(self.encoded, rows))
            optimizer.zero_grad()
            F.cross_entropy(logits, self.labels[rows]).backward()
            optimizer.step()
            schedule.step()
        self.eval()

    @torch.no_grad()
    def predict(self, records: Values) -> list[float]:
        """The probability that each record's flag is set."""
        encoded = _moved(self.body.encode(records), self.device)
        parts = torch.arange(len(records), device=self.device).split(1024)
        logits = torch.cat([self.head(self.body(encoded, rows)) for rows in parts])
        return logits.softmax(1)[:, 1].tolist()
