"""The docstring of a type's classes."""

from ..package import Package
from ..tree import Form, Product


def describe(product: Product, package: Package, brief: bool = False) -> str:
    """The schema's comment, and what the class stands for where its name cannot say."""
    doc = product.doc.split("\n\n")[0] if brief else product.doc
    if product.form is not Form.RECORD:
        doc = doc or _describe_holder(product, package)
    is_message = package.language == "protobuf" and not package.joined_sources
    noun = "message" if is_message else "record"
    doc = doc or f"The {product.name} {noun}."
    if product.place is None:
        return doc
    place = f"at {'.'.join(product.place)}" if product.place else "as the root"
    return f"{doc}\n\nThis is the type {place}, where it has options of its own."


def example_of(package: Package) -> str:
    unit = f"item of {package.each}" if package.each else "record"
    if package.grouping:
        return f"every {unit} with the same {package.grouping.key}"
    return f"one {unit}"


def _describe_holder(product: Product, package: Package) -> str:
    noun = "An entry" if product.is_entry else "An item"
    for owner in package.products:
        for field in owner.fields:
            if field.child is product:
                return f"{noun} of {owner.name.short}.{field.label}."
    return "The value of one record."
