"""Lowering a JSON Schema to the tree."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...runtime.schema.documents import NULL, OTHERS
from ...runtime.schema.scalars import BOOL, DOUBLE, INT64, STRING
from ..diagnostics import Position
from ..tree import (
    Bag,
    Choice,
    Field,
    Form,
    Kind,
    Layout,
    Leaf,
    Map,
    Name,
    Node,
    Product,
    Reference,
)
from ..words import camel_case
from .located_json import position_of
from .references import Files, Schema
from .shapes import OF_ARRAYS, OF_OBJECTS, TYPES, Shape, values_of

_SCALARS = {"string": STRING, "integer": INT64, "number": DOUBLE, "boolean": BOOL}
_TIMES = "date-time", "date"
# Alternatives can be merged in exponentially many ways. The rest are general values.
_MOST_MERGED_FIELDS = 3000
_VALUES_SHOWN = 8
_JSON, _JSON_ENTRY = Name("", ("Json",)), Name("", ("JsonEntry",))


def lower(
    files: Files, schema: Schema, name: Name, is_named: bool, is_api: bool
) -> Product:
    """A root, with all that it reaches. With `is_named`, it keeps the name."""
    return _Lowering(files, is_api).root(schema, name, is_named)


class _Lowering:
    def __init__(self, files: Files, is_api: bool) -> None:
        self.files = files
        # Whether `xml` names the elements of fields too, as it does in OpenAPI.
        self._is_api = is_api
        self._products: dict[object, Product] = {}
        self._unfilled: deque[Callable[[], None]] = deque()
        self._merged_fields = 0

    def root(self, schema: Schema, name: Name, is_named: bool) -> Product:
        shape = Shape(self.files, [schema])
        # A list at the top of a file holds the records.
        if shape.types and "array" in shape.types and "object" not in shape.types:
            shape = self._item_shape(shape)
        if shape.types is None or "object" in shape.types:
            product = self._object(shape, name, schema.position)
        else:
            product = self._holder(Form.BOXED, shape.sources, name, schema.position)
        while self._unfilled:
            self._unfilled.popleft()()
        if is_named and product.name != name:
            product = replace(product, name=name, position=schema.position)
        product.element = next(_xml_names(shape.own), None)
        return product

    def _product(
        self, key: object, make: Callable[[], Product], fill: Callable[[Product], None]
    ) -> Product:
        """One for each key. It is filled later, as its fields may lead back to it."""
        if key not in self._products:
            self._products[key] = product = make()
            self._unfilled.append(partial(fill, product))
        return self._products[key]

    def _named(
        self, shape: Shape, layout: Layout, name: Name, position: Position
    ) -> Product:
        """Named after the innermost definition that has all of its fields."""
        keywords = OF_OBJECTS if layout == "Object" else OF_ARRAYS
        doc, key = "", _key(shape.having(*keywords))
        for each in shape.own:
            given = self.files.names.get(id(each.keywords))
            if given and _key(Shape(self.files, [each]).having(*keywords)) == key:
                name, position, doc = name_of(given), each.position, _doc([each]) or doc
        return Product(name, position, doc, layout=layout)

    def _object(self, shape: Shape, name: Name, position: Position) -> Product:
        def make() -> Product:
            if len(parts := shape.having(*OF_OBJECTS)) > 1:
                self._merged_fields += sum(
                    len(e.get("properties", dict)) for e in parts
                )
            return self._named(shape, "Object", name, position)

        def fill(product: Product) -> None:
            others, properties = shape.other_properties(), shape.properties()
            for key, sources in properties.items():
                if key in ("", OTHERS):
                    others += sources
                elif Shape(self.files, sources).types == frozenset():
                    product.ignored.append(key)
                else:
                    product.fields += self._fields(key, sources, product)
            if others or _is_map(shape):
                node = self._map(others, product.name.nested("Other"), product.position)
                doc = "The keys that have no field of their own."
                product.fields.append(
                    Field(
                        OTHERS, node, product.position, "other keys", doc, optional=True
                    )
                )

        key = _key(shape.having(*OF_OBJECTS) or shape.sources)
        return self._product(("object", key), make, fill)

    def _tuple(self, shape: Shape, name: Name, position: Position) -> Product:
        def fill(product: Product) -> None:
            for index, sources in enumerate(shape.items()[0]):
                product.fields += self._fields(str(index), sources, product)

        make = partial(self._named, shape, "Tuple", name, position)
        return self._product(("tuple", _key(shape.having(*OF_ARRAYS))), make, fill)

    def _holder(
        self, form: Form, sources: Sequence[Schema], name: Name, position: Position
    ) -> Product:
        """A map's entry, or a boxed value. Those of general values are shared."""
        if Shape(self.files, sources).types is None:
            sources, name = [], _JSON_ENTRY if form is Form.ENTRY else _JSON

        def fill(product: Product) -> None:
            if form is Form.ENTRY:
                product.fields.append(
                    Field("key", Leaf(STRING), position, "key: string")
                )
            product.fields += self._fields("value", sources, product)

        doc = "A key with any JSON value." if form is Form.ENTRY else "Any JSON value."
        make = partial(Product, name, position, "" if sources else doc, form)
        return self._product((form, _key(sources)), make, fill)

    def _map(self, sources: Sequence[Schema], name: Name, position: Position) -> Map:
        name = Name(name.namespace, (*name.scopes[:-1], f"{name.short}Entry"))
        return Map(Reference(self._holder(Form.ENTRY, sources, name, position)))

    def _fields(
        self, key: str, sources: Sequence[Schema], owner: Product
    ) -> list[Field]:
        """One field; or where the value may have several types, one for each."""
        shape = Shape(self.files, sources)
        position = (sources and position_of(sources[0].keywords)) or owner.position
        doc = _doc(sources) if owner.form is Form.RECORD else ""
        name = owner.name.nested(camel_case(key) or "Value")
        aliases = [str(e) for each in sources for e in each.get("x-aliases", list)]
        if self._is_api and owner.form is Form.RECORD:
            names = _xml_names([*shape.own, *self._item_shape(shape).own])
            aliases += [each for each in dict.fromkeys(names) if each != key]
        make = partial(Field, position=position, optional=True, aliases=aliases)
        if shape.types is None and not owner.is_boxed:
            boxed = Reference(self._holder(Form.BOXED, [], name, position))
            return [make(key, boxed, declaration=f"{key}: any", doc=doc)]

        fields, types = [], _branches(shape)
        for type_ in types:
            node = self._node(type_, shape, name, position)
            field = make(type_ if types[1:] else key, node, declaration="")
            field.choice = Choice(key, is_union=True) if types[1:] else None
            held = field.child.name.short if field.child else type_
            if field.leaf:
                inner = self._item_shape(shape) if field.repeated else shape
                held = _branches(inner)[0] if field.repeated else type_
                field.kind, field.doc = _reading(inner, held)
            if field.repeated:
                held = "map" if isinstance(field.node, Map) else f"array<{held}>"
            field.declaration = f"{key}: {held}"
            fields.append(field)
        fields[0].doc = f"{doc} {fields[0].doc}".strip()
        for each in shape.having("x-fill") + self._item_shape(shape).having("x-fill"):
            is_attribute = each.get("xml", dict).get("attribute")
            own = "@" + key.removeprefix("@") if is_attribute else str(key)
            owner.defaults[own] = json.loads(json.dumps(each.keywords.get("default")))
        return fields

    def _item_shape(self, shape: Shape) -> Shape:
        first, rest = shape.items()
        return Shape(self.files, [*(each for place in first for each in place), *rest])

    def _node(self, type_: str, shape: Shape, name: Name, position: Position) -> Node:
        if type_ == "object" and (_is_map(shape) or self._is_too_much(shape)):
            sources = shape.other_properties() if _is_map(shape) else []
            return self._map(sources, name, position)
        if type_ != "array" or _is_tuple(shape):
            return self._item(type_, shape, name, position)
        items = self._item_shape(shape)
        (only, *others), has_nulls = _branches(items), "null" in (items.types or ())
        if only == "object":
            is_direct = not (has_nulls or _is_map(items) or self._is_too_much(items))
        else:
            is_direct = only != "array" or (_is_tuple(items) and not has_nulls)
        if is_direct and not others:
            return Bag(
                self._item(only, items, name, position), has_nulls or only == "null"
            )
        name = Name(name.namespace, (*name.scopes[:-1], f"{name.short}Item"))
        return Bag(Reference(self._holder(Form.BOXED, items.sources, name, position)))

    def _item(
        self, type_: str, shape: Shape, name: Name, position: Position
    ) -> Leaf | Reference:
        if type_ in ("object", "array"):
            lower = self._object if type_ == "object" else self._tuple
            return Reference(lower(shape, name, position))
        return Leaf(_SCALARS.get(type_, NULL))

    def _is_too_much(self, shape: Shape) -> bool:
        parts = shape.having(*OF_OBJECTS)
        is_new = len(parts) > 1 and ("object", _key(parts)) not in self._products
        return is_new and self._merged_fields >= _MOST_MERGED_FIELDS


def _branches(shape: Shape) -> list[str]:
    if shape.types is None:
        return list(TYPES[:-1])
    types = {*shape.types} - {"null"}
    if "array" in types and shape.first("x-always-list"):
        return ["array"]
    if "integer" in types and shape.first("format") == "bigint":
        types = types - {"integer"} | {"string"}
    if "number" in types:
        types.discard("integer")
    return [each for each in TYPES if each in types] or ["null"]


def _is_map(shape: Shape) -> bool:
    is_closed = shape.first("additionalProperties") is False
    return not shape.having("properties") and bool(
        shape.other_properties() or not is_closed
    )


def _is_tuple(shape: Shape) -> bool:
    first, rest = shape.items()
    return bool(first) and not rest


def _reading(shape: Shape, type_: str) -> tuple[Kind | None, str]:
    """How its format or its list of values says to read it, and a note on that."""
    members = shape.of_type(type_)
    if members and all(each.keywords.get("format") in _TIMES for each in members):
        return Kind("timestamp") if type_ == "string" else None, ""
    listed = [values_of(each) for each in members]
    if type_ not in ("string", "integer") or not listed or None in listed:
        return None, ""
    values = list(
        dict.fromkeys(str(e) for own in listed for e in own or () if e is not None)
    )
    more = f", and {len(values) - _VALUES_SHOWN} more" if values[_VALUES_SHOWN:] else ""
    return Kind("category"), f"One of: {', '.join(values[:_VALUES_SHOWN])}{more}."


def _key(schemas: Sequence[Schema]) -> frozenset[int]:
    return frozenset(id(each.keywords) for each in schemas)


def _xml_names(schemas: Sequence[Schema]) -> Iterator[str]:
    for each in schemas:
        if isinstance(xml := each.keywords.get("xml"), dict) and xml.get("name"):
            yield str(xml["name"])


def name_of(text: str) -> Name:
    namespace, _, name = text.rpartition(".") if " " not in text else ("", "", "")
    return Name(namespace, (name or camel_case(text) or "Record",))


def _doc(sources: Sequence[Schema]) -> str:
    texts = [each.keywords.get("description") for each in sources]
    return next((each.strip() for each in texts if isinstance(each, str)), "")
