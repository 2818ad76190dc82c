"""What each part of a blend would predict alone."""

import numpy as np

from ...blend.features import Fields
from ...blend.parts import Blend
from ...data.batch import BaseBatch
from ...data.columns import Array, batches, join
from ...model import BaseModel
from ...nn import inference
from ...nn.heads import Head

PARTS = "network", "trees", "tokens"
# The blend of those.
MODEL = "model"


def start_and_unit(head: Head) -> tuple[Array, float]:
    """The outputs are `start + unit * scores`, so scores of 0 are the baseline."""
    prior = head.prior()
    return (head.stats[:1], float(head.stats[1])) if prior is None else (prior, 1.0)


def shares_in(blend: Blend, head: Head) -> dict[str, float]:
    """Of the parts that a target has; none, if it has only the network."""
    if (picks := blend.plan["outputs"].get(head.name)) is None:
        return {}
    shares = blend.stats.shares[:3, np.min(picks)]
    shares = shares / (1, *[start_and_unit(head)[1]] * 2)
    return {part: e for part, e in zip(PARTS, shares.tolist(), strict=True) if e}


def by_part(model: BaseModel, data: BaseBatch) -> dict[str, dict[str, Array]]:
    """For each target, the outputs of the model and of each of its parts."""
    blend, heads, examples = model.blend, model.heads, data.examples
    if not blend.plan["outputs"] or model.overrides("forward", "embed"):
        return {name: {MODEL: e} for name, e in model.infer(data, heads).items()}
    found: dict[str, dict[str, list[Array]]] = {head.name: {} for head in heads}
    for rows in batches(np.arange(len(examples)), inference.PREPARED_AT_ONCE):
        prepared = model.featurise(examples.view(rows), data.device)
        network = inference.infer(prepared, model.networks, heads)
        others = blend.parts(Fields(prepared.masked))
        blended = blend.forward(network, others)
        for head in heads:
            name, (start, unit) = head.name, start_and_unit(head)
            own = dict.fromkeys(shares_in(blend, head), network[name])
            for part, scores in zip(PARTS[1:], others, strict=True):
                if part in own:
                    own[part] = start + unit * scores[:, blend.plan["outputs"][name]]
            for part, outputs in {MODEL: blended[name], **own}.items():
                found[name].setdefault(part, []).append(outputs)
    return {name: {p: join(e) for p, e in own.items()} for name, own in found.items()}
