"""What the compiler knows of a kind of leaf. Each folder here has a `kind.py`."""

import runpy
from pathlib import Path

from ..schema.errors import UsageError
from ..schema.scalars import Meaning, Scalar

Argument = str | int | None


class LeafKind:
    # What `--as` and checkpoints call it, and its class in the folder's `__init__.py`.
    name: str
    layer: str
    folder: str
    # The scalars that are read so when no option says otherwise.
    default_for: tuple[Meaning, ...] = ()
    # The layer's keyword for the argument in NAME:ARGUMENT.
    keyword: str | None = None
    # Whether the layer has an `infer` that `--as` turns off.
    infers = False
    # Whether it reads a whole list as one value, and so is in no bag.
    reads_list = False

    def parse(self, argument: str | None) -> Argument:
        if argument is not None:
            raise UsageError(f"'{self.name}' takes no argument")
        return None

    def objection(
        self, scalar: Scalar, is_list: bool, argument: Argument
    ) -> str | None:
        """Why a field cannot be read so, if it cannot."""
        return None


def all_kinds() -> dict[str, LeafKind]:
    kinds = {}
    for file in sorted(Path(__file__).parent.glob("*/kind.py")):
        # Run and not imported, as its folder's `__init__.py` needs torch.
        name = f"{__package__}.{file.parent.name}.kind"
        kind: LeafKind = runpy.run_path(str(file), run_name=name)["Kind"]()
        kind.folder, kinds[kind.name] = file.parent.name, kind
    return kinds
