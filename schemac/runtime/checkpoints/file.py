"""The checkpoint: one safetensors file, with tensors named by type and field.

Its one metadata entry is JSON: the format's version, the config, and a description of
the schema and the targets that the weights were made for.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from .. import remote
from ..atomic import replacing
from ..errors import CheckpointError

FORMAT_VERSION = 1
_KEY = "schemac"


def write(
    path: str | os.PathLike[str],
    header: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
) -> None:
    # safetensors writes several entries in a random order, so there is only one.
    entry = json.dumps({"format": FORMAT_VERSION, **header}, sort_keys=True)
    # Copies, as safetensors refuses tensors that share memory.
    stored = {
        name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()
    }
    with replacing(path) as stream:
        stream.write(safetensors.torch.save(stored, {_KEY: entry}))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not remote.is_url(path):
        return _read(os.fspath(path), os.fspath(path))
    # safetensors gives the metadata only of a file.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = os.path.join(folder, "checkpoint")
        try:
            with remote.open_url(os.fspath(path)) as source, open(copy, "xb") as target:
                shutil.copyfileobj(source, target)
        except OSError as error:
            raise CheckpointError(f"{path}: {error.strerror}") from None
        return _read(copy, os.fspath(path))


def _read(local: str, path: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not os.path.isfile(local):
        raise CheckpointError(f"{path}: no such file")
    try:
        with safetensors.safe_open(local, "pt") as file:
            entry = (file.metadata() or {}).get(_KEY)
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        header = json.loads(entry or "{}")
    except (safetensors.SafetensorError, ValueError) as error:
        reason = f"damaged, cut short or not a safetensors file ({error})"
        raise CheckpointError(f"{path}: {reason}") from None
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise CheckpointError(f"{path}: not a checkpoint of a generated model")
    if header["format"] > FORMAT_VERSION:
        raise CheckpointError(
            f"{path}: checkpoint format {header['format']} is newer than this package, "
            f"which reads up to {FORMAT_VERSION}; regenerate it with a newer schemac"
        )
    return header, tensors
