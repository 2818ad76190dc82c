"""A model as one `torch.export` program."""

import copy

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from ...model import BaseModel
from ...nn.inference import through
from ...nn.network import nothing_for
from .blend import Parts
from .layout import Layout

# Tracing takes an example's size of 0 or 1 to be fixed.
_EXAMPLE_SIZE = 5


class Graph(nn.Module):
    """A copy of the model, from named tensors to its outputs."""

    def __init__(self, model: BaseModel, layout: Layout) -> None:
        super().__init__()
        self.networks = nn.ModuleList(copy.deepcopy(model.networks))
        self.heads = copy.deepcopy(model.heads)
        self.parts, self.blend = Parts(model.blend), model.blend.forward
        self.restore = layout.restore
        self.cpu().float().eval().requires_grad_(False)

    def nothing(self) -> Tensor:
        return nothing_for(self.networks[0])

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        batch = self.restore(inputs, self.nothing())
        first, *others = [network(batch) for network in self.networks]
        embedding = torch.stack([first, *others]).mean(0) if others else first
        return self.blend(through(self.heads, embedding), self.parts(inputs))


def trace(graph: Graph, layout: Layout) -> ExportedProgram:
    example = {n: torch.from_numpy(a) for n, a in layout.zeros(_EXAMPLE_SIZE).items()}
    # Unlike `Dim.AUTO`, a named size is an error if the code would fix or limit it.
    axes = dict.fromkeys(port.shape[0] for port in layout.ports)
    sizes = {axis: Dim(f"size{index}", min=0) for index, axis in enumerate(axes)}
    shapes = {port.name: {0: sizes[port.shape[0]]} for port in layout.ports}
    program = torch.export.export(
        graph, (example,), dynamic_shapes=(shapes,), strict=False
    )
    for node in program.graph.nodes:
        # It holds this machine's paths, and is larger than the graph.
        node.meta.pop("stack_trace", None)
    return program
