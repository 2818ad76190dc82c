"""The layers that a generated model is made of."""

from .bags import Bag, Child, Ordered
from .config import Config
from .heads import Binary, MultiClass, MultiLabel, Regression
from .inputs import Inputs, Rows
from .leaves import Category, Number, Text, Time, Vector
from .product import Encoder, Product

__all__ = [
    "Bag",
    "Binary",
    "Category",
    "Child",
    "Config",
    "Encoder",
    "Inputs",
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
