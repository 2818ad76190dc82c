"""The layers that a generated model is made of."""

from ..config import Config
from .bags import Bag, Child, Ordered
from .classifiers import MultiClass, MultiLabel
from .heads import Binary, Regression
from .inputs import Inputs, Rows
from .keyed import Keyed
from .numbers import Number, Time, Vector
from .product import Encoder, Product
from .tasks import Inferred
from .tokens import Category, Text

__all__ = [
    "Bag",
    "Binary",
    "Category",
    "Child",
    "Config",
    "Encoder",
    "Inferred",
    "Inputs",
    "Keyed",
    "MultiClass",
    "MultiLabel",
    "Number",
    "Ordered",
    "Product",
    "Regression",
    "Rows",
    "Text",
    "Time",
    "Vector",
]
