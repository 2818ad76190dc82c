"""`train`."""

import torch

from ..errors import counted
from ..model import BaseModel
from .arguments import config_of
from .context import Context, say


def train(context: Context) -> None:
    arguments = context.arguments
    torch.manual_seed(arguments.seed)
    config, start = config_of(arguments), arguments.init
    model: BaseModel = context.model.load(start) if start else context.model(config)
    context.require_target(model)
    inputs = [*arguments.data, *(arguments.valid or []), start, arguments.labels]
    context.check_checkpoint(inputs)
    data = context.load(arguments.data, model)
    history = model.to(context.device()).fit(
        data,
        context.load(arguments.valid, model) if arguments.valid else None,
        epochs=arguments.epochs,
        batch_size=arguments.batch_size,
        learning_rate=arguments.learning_rate,
        seed=arguments.seed,
        split_by_time=arguments.split_by_time,
        progress=not arguments.quiet,
    )
    model.save(arguments.output)
    kept = next(number for number, epoch in enumerate(history, 1) if epoch.kept)
    loss = history[kept - 1].valid_loss
    say(
        f"Trained on {counted(len(data), 'example')}; kept epoch {kept} of "
        f"{len(history)}{'' if loss is None else f', validation loss {loss:.4f}'}. "
        f"Wrote {arguments.output}."
    )
