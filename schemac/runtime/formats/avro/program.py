"""The program that directs the Avro kernel, resolving a writer's schema to ours."""

from collections.abc import Callable, Mapping, Sequence

from ...kernels import avro as kernel
from ...kernels.wire import ITEM_PRESENT_SLOT
from ...schema.avro import AvroField, AvroType, parse, time_unit
from ...schema.errors import DataError
from ...schema.scalars import NANOSECONDS
from ...schema.tables import Field, Type
from ..arena import Layout
from .encoder import encode_default
from .resolution import is_nullable, is_weightless, match_fields, pick_branch

# By the writer's kind, or by the writer's and the reader's: operation, and its size.
_READS: dict[str | tuple[str, str], tuple[int, int]] = {
    "boolean": (kernel.BOOLEAN, 1),
    "int": (kernel.INT, 0),
    "long": (kernel.LONG, 0),
    "float": (kernel.FLOAT, 4),
    "double": (kernel.DOUBLE, 8),
    "string": (kernel.BYTES, 0),
    "bytes": (kernel.BYTES, 0),
    "enum": (kernel.LONG, 0),
    ("string", "string"): (kernel.STRING, 0),
    ("bytes", "string"): (kernel.STRING, 0),
    ("int", "float"): (kernel.LONG_AS_FLOAT, 0),
    ("long", "float"): (kernel.LONG_AS_FLOAT, 0),
    ("int", "double"): (kernel.LONG_AS_DOUBLE, 0),
    ("long", "double"): (kernel.LONG_AS_DOUBLE, 0),
    ("float", "double"): (kernel.FLOAT_AS_DOUBLE, 4),
}
_KEY = parse("string")
# The slot of the arena's scratch row that takes a root's row number.
_ROOT_SLOT = 1


class Program:
    """One routine for each pair of a writer's record and a table of ours."""

    def __init__(
        self,
        layout: Layout,
        writer: AvroType,
        reader: AvroType,
        flagged: bool,
        in_path: Mapping[AvroField, bytes],
    ) -> None:
        """`in_path` has values that take the place of some fields' defaults."""
        self.layout = layout
        self.steps: list[list[int]] = []
        self.labels: list[str] = []
        self.lookup: list[int] = []
        self.reasons: dict[int, str] = {}
        self.defaults = b""
        self.lacking: set[Field] = set()
        self.absent: list[str] = []
        self._in_path = in_path
        self._flagged = flagged
        self._label = ""
        self._weightless: dict[AvroType, bool] = {}
        self._routines: dict[object, int] = {}
        self._calls: list[tuple[int, object, Callable[[], None]]] = []

        self.has_null_roots = (
            writer.kind == "union" and is_nullable(writer) and not is_nullable(reader)
        )
        if self.has_null_roots:
            self._switch(
                len(writer.parts), lambda i: self._root(writer.parts[i], reader)
            )
        else:
            self._item(writer, reader, layout.schema.root, _ROOT_SLOT)
        self._emit(kernel.STOP)
        while self._calls:
            step, key, emit_body = self._calls.pop()
            if key not in self._routines:
                self._routines[key], self._label = len(self.steps), ""
                emit_body()
                self._emit(kernel.RETURN)
            self.steps[step][2] = self._routines[key]

    def _root(self, written: AvroType, reader: AvroType) -> None:
        if written.kind == "null":
            self._emit(kernel.SET, _ROOT_SLOT, kernel.NULL_ROOT)
        else:
            self._item(written, reader, self.layout.schema.root, _ROOT_SLOT)

    def _emit(self, operation: int, slot: int = 0, a: int = 0, b: int = 0) -> int:
        self.steps.append([operation, slot, a, b])
        self.labels.append(self._label)
        return len(self.steps) - 1

    def _call(
        self, key: object, type_: Type | None, slot: int, emit_body: Callable[[], None]
    ) -> None:
        step = self._emit(kernel.CALL, slot, b=type_.index if type_ else -1)
        self._calls.append((step, (key, type_), emit_body))

    def _switch(self, count: int, emit_case: Callable[[int], None]) -> None:
        first = len(self.lookup)
        self.lookup += [0] * count
        self._emit(kernel.UNION, a=first, b=count)
        jumps = []
        for case in range(count):
            self.lookup[first + case] = len(self.steps)
            emit_case(case)
            if case < count - 1:
                jumps.append(self._emit(kernel.JUMP))
        for jump in jumps:
            self.steps[jump][2] = len(self.steps)

    def _resolve(
        self,
        writer: AvroType,
        reader: AvroType,
        emit: Callable[[AvroType, AvroType], None],
    ) -> None:
        """Call `emit` for each of the writer's branches, with the one that reads it."""

        def emit_branch(index: int) -> None:
            written = writer.branches[index]
            branch = pick_branch(written, reader)
            if branch is None:
                reason = f"the writer's {written} cannot be read as {reader}"
                if written.scalar and written.scalar.precision:
                    reason += f" (its scale is {written.scalar.scale})"
                self.reasons[self._emit(kernel.MISMATCH)] = reason
                self._skip(written)
                return
            emit(written, branch)

        if writer.kind == "union":
            self._switch(len(writer.parts), emit_branch)
        else:
            emit_branch(0)

    def _field(self, writer: AvroType, reader: AvroType, own: Sequence[Field]) -> None:
        """Read into the fields that stand for the reader's non-null branches."""
        branches = [each for each in reader.branches if each.kind != "null"]

        def emit(written: AvroType, branch: AvroType) -> None:
            if branch.kind == "null":
                return
            field = own[branches.index(branch)]
            place = self.layout.places[field]
            if place.case_slot:
                self._emit(kernel.SET, place.case_slot, place.case)
            if not field.repeated:
                self._value(written, branch, field.child, place.slot)
                return
            read = self._entry if branch.kind == "map" else self._item
            parts = written.parts[0], branch.parts[0]
            self._list(
                written,
                place.items,
                lambda: read(*parts, field.child, place.slot),
                field.child,
            )

        self._resolve(writer, reader, emit)

    def _item(
        self, writer: AvroType, reader: AvroType, type_: Type | None, slot: int
    ) -> None:
        def emit(written: AvroType, branch: AvroType) -> None:
            if branch.kind != "null":
                if reader.kind == "union":
                    self._emit(kernel.SET, ITEM_PRESENT_SLOT, 1)
                self._value(written, branch, type_, slot)

        if type_ and type_.is_boxed:
            own = type_.fields
            self._call(writer, type_, slot, lambda: self._field(writer, reader, own))
        else:
            self._resolve(writer, reader, emit)

    def _entry(
        self, writer: AvroType, reader: AvroType, type_: Type | None, slot: int
    ) -> None:
        assert type_ is not None
        key, *value = type_.fields

        def emit_body() -> None:
            self._field(_KEY, _KEY, [key])
            self._field(writer, reader, value)

        self._call(writer, type_, slot, emit_body)

    def _list(
        self,
        writer: AvroType,
        table: int,
        emit_item: Callable[[], None],
        type_: Type | None = None,
    ) -> None:
        weightless = writer.kind == "array" and self._is_weightless(writer.parts[0])
        self._emit(kernel.LIST)
        block = self._emit(kernel.BLOCK, b=empty_cost(type_) if weightless else 0)
        item = self._emit(kernel.ITEM, a=table)
        emit_item()
        self._emit(kernel.JUMP, a=item)
        self.steps[block][2] = len(self.steps)

    def _value(
        self, writer: AvroType, reader: AvroType, type_: Type | None, slot: int
    ) -> None:
        units = [_unit(writer), _unit(reader)]
        if type_:
            self._call(writer, type_, slot, lambda: self._record(writer, reader, type_))
        elif writer.kind == "enum":
            self._enum(writer, reader, slot)
        elif all(units) and units[0] != units[1] and reader.kind == "long":
            ratio = max(units[0] // units[1], 1), max(units[1] // units[0], 1)
            self._emit(kernel.RESCALED, slot, *ratio)
        elif writer.kind == "fixed":
            self._emit(kernel.FIXED, slot, writer.size)
        else:
            operation, size = _READS.get(
                (writer.kind, reader.kind), _READS[writer.kind]
            )
            self._emit(operation, slot, size)

    def _enum(self, writer: AvroType, reader: AvroType, slot: int) -> None:
        indexes = {symbol: index for index, symbol in enumerate(reader.symbols)}
        fallback = indexes.get(str(reader.source.get("default", "")), -1)
        step = self._emit(kernel.ENUM, slot, len(self.lookup), len(writer.symbols))
        self.lookup += [indexes.get(symbol, fallback) for symbol in writer.symbols]
        new = " or ".join(symbol for symbol in writer.symbols if symbol not in indexes)
        self.reasons[step] = f"{reader} has no symbol {new}, and no default"

    def _record(self, writer: AvroType, reader: AvroType, type_: Type) -> None:
        own: dict[str, list[Field]] = {}
        for field in type_.fields:
            own.setdefault(field.union or field.name, []).append(field)
        matches = match_fields(writer, reader)
        for written in writer.fields:
            self._label = written.name
            if written.name not in matches:
                self._skip(written.type)
                continue
            match = matches[written.name]
            if self._flagged:
                self._field_if_given(match.type, own[match.name])
            else:
                self._field(written.type, match.type, own[match.name])

        for each in reader.fields:
            if each not in matches.values():
                self._label = each.name
                self._default(reader, each, own[each.name])

    def _field_if_given(self, type_: AvroType, own: Sequence[Field]) -> None:
        self.lacking.update(own)
        self._switch(2, lambda given: self._field(type_, type_, own) if given else None)

    def _default(self, record: AvroType, field: AvroField, own: list[Field]) -> None:
        try:
            encoded = self._in_path.get(field) or encode_default(field)
        except DataError:
            self.lacking.update(own)
            self.absent.append(f"{record.short_name}.{field.name}")
            return
        # Positions count back from the end, so each new default goes in front.
        end = -len(self.defaults)
        self.defaults = encoded + self.defaults
        self._emit(kernel.DEFAULT, a=-len(self.defaults), b=end)
        self._field(field.type, field.type, own)
        self._emit(kernel.END_DEFAULT)

    def _skip(self, writer: AvroType) -> None:
        def skip_fields() -> None:
            for each in writer.fields:
                self._label = each.name
                self._skip(each.type)

        def skip_item() -> None:
            for part in [_KEY] * (writer.kind == "map") + writer.parts:
                self._skip(part)

        if self._is_weightless(writer):
            return
        if writer.kind == "record":
            self._call(writer, None, 0, skip_fields)
        elif writer.kind == "union":
            self._switch(len(writer.parts), lambda case: self._skip(writer.parts[case]))
        elif writer.parts:
            self._list(writer, -1, skip_item)
        else:
            operation, size = _READS.get(writer.kind, (kernel.FIXED, writer.size))
            self._emit(operation, 0, size)

    def _is_weightless(self, type_: AvroType) -> bool:
        return is_weightless(type_, self._weightless)


def empty_cost(type_: Type | None) -> int:
    """What an item that takes no bytes counts for, since each field takes memory."""
    return 1 + (len(type_.fields) if type_ else 0)


def _unit(type_: AvroType) -> int:
    """The nanoseconds in one step of a time; 0 for anything else."""
    unit = type_.scalar and time_unit(type_.scalar)
    return NANOSECONDS[unit] if unit else 0
