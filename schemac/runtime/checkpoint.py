"""The checkpoint: one safetensors file, with tensors named by type and field.

Its one metadata entry is JSON: the format's version, the config, and a description of
the schema and the targets that the weights were made for.
"""

import inspect
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from .imports import need
from .nn.custom import Custom
from .nn.network import encoders_of, modules_by_type
from .schema.config import Config
from .schema.errors import CheckpointError, UsageError
from .storage import FilePath, is_url, remote, replacing

FORMAT_VERSION = 2
_KEY = "schemac"
Tensors = Iterable[tuple[str, Tensor]]
Owners = dict[nn.Module, tuple[str, str]]


def save(path: FilePath, model: Any, more: Tensors = (), **header: Any) -> None:
    """Loading ignores `more` tensors, and whatever else is in the header."""
    header |= {"config": asdict(model.config), "schema": describe(model)}
    header |= {"format": FORMAT_VERSION, "provenance": model.provenance}
    names = stored_names(model)
    tensors = {names[key]: value for key, value in model.state_dict().items()}
    tensors.update([*more, *model.decoders.items()])
    # Copies, as safetensors refuses tensors that share memory.
    copies = {n: t.detach().cpu().contiguous().clone() for n, t in tensors.items()}
    # safetensors writes several entries in a random order, so there is only one.
    metadata = {_KEY: json.dumps(header, sort_keys=True)}
    with replacing(path) as stream:
        stream.write(safetensors.torch.save(copies, metadata))


def load(path: FilePath, make: Callable[[Config], Any], migrate: bool) -> Any:
    header, tensors = read(path)
    with reading(path):
        config, described = Config(**header["config"]), header["schema"]
    with torch.random.fork_rng(devices=[]):
        # The paths of bags may be those of an earlier schema.
        model = make(replace(config, bag_pooling={}))
        if described != describe(model):
            tool = need("tools.migrate.loading", f"{path} is for another schema, so it")
            return tool.load(path, make, migrate)[0]
        with reading(path):
            model = make(config) if config.bag_pooling else model
            model.adopt(tensors["other/stats"].numpy())
            restore(model, tensors, owners(model), header["format"])
    model.provenance |= header.get("provenance", {})
    model.decoders = {n: t for n, t in tensors.items() if n.startswith("decoders/")}
    return model


def read(path: FilePath) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with remote().downloaded(path) if is_url(path) else nullcontext(path) as local:
        if not os.path.isfile(local):
            raise CheckpointError(f"{path}: no such file")
        try:
            with safetensors.safe_open(os.fspath(local), "pt") as file:
                header = json.loads((file.metadata() or {}).get(_KEY, "{}"))
            # Copies, as Windows refuses to replace a file that is mapped into memory.
            mapped = safetensors.torch.load_file(local)
            tensors = {name: each.clone() for name, each in mapped.items()}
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


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise CheckpointError(f"{path}: {error}") from None
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise CheckpointError(f"{path}: the checkpoint is damaged ({reason})") from None


def describe(model: Any) -> Any:
    """The package's description.json, with the fields that the user encodes marked."""
    file = Path(inspect.getfile(model.batch_class)).with_name("description.json")
    description = json.loads(file.read_bytes())
    for type_, modules in modules_by_type(model.network, model.schema).items():
        described = description["types"][type_.table.__name__]["fields"]
        for field, own in zip(type_.fields, described, strict=True):
            if field in modules and Custom in map(type, modules[field].modules()):
                own["reading"] = re.sub(r"^(\w+ of )?.*", r"\1custom", own["reading"])
    return description


def owners(model: Any) -> Owners:
    """The modules that are stored under the schema's names: each group and name."""
    found = {head: ("target", head.name) for head in model.heads}
    for index, network in enumerate(model.networks):
        modules = modules_by_type(network, model.schema)
        for type_, encoder in encoders_of(network, model.schema).items():
            found[encoder.combine] = f"member{index}/type", type_.table.__name__
            for field, module in modules[type_].items():
                found[module] = f"member{index}/field", type_.stored_name(field)
    return found


def stored_names(model: Any) -> dict[str, str]:
    """The checkpoint's name for each entry of the state dict."""
    named, names = owners(model), {key: f"other/{key}" for key in model.state_dict()}
    for path, part in model.named_modules():
        for key in part.state_dict() if part in named else ():
            names[f"{path}.{key}"] = "/".join([*named[part], key])
    return names


def restore(
    model: Any, tensors: Mapping[str, Tensor], named: Owners, version: int
) -> None:
    """Load the `named` modules, and a subclass's own, from a file of that format."""
    stored, state = defaultdict[str, Any](dict), model.state_dict()
    for name, tensor in tensors.items():
        owner, _, key = name.rpartition("/")
        stored[owner][key] = tensor
    others = {k: state[k] for k, n in stored_names(model).items() if n == f"other/{k}"}
    del others["stats"]
    # Each loads apart, as torch would search all the keys for each field's.
    parts = [(each, each.state_dict(), "/".join(name)) for each, name in named.items()]
    for module, own, owner in (*parts, (model, others, "other")):
        for key in (each for each in own if each not in stored[owner]):
            if "second." in key and module is not model:
                raise UsageError("it was trained without that pretrained encoder")
            # Statistics that format 1 lacks have defaults that change nothing.
            if version > 1 or "stats_" not in key:
                raise KeyError(f"{owner}/{key}")
        # A field's second reading is made only as its statistics are loaded.
        own |= {k: t for k, t in stored[owner].items() if k in own or "second." in k}
        module.load_state_dict(own, strict=module is not model)
