"""From a request to its examples.

A reader infers some things from all that it is given, and one client's records must not
change what another's mean. So requests are read together only where it infers nothing.
"""

import io
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from ...data.batch import BaseBatch, Examples
from ...data.cutoffs import anchors
from ...formats.options import ReadOptions
from ...formats.reader import Reader
from ...model import BaseModel
from ...nn.network import field_modules
from ...schema.errors import DataError, UsageError, shown
from ...schema.paths import short_name
from ..partition.sizes import stored_size
from .requests import Refusal, Request, is_related

# A compressed body may expand to this many times the limit on its size.
_EXPANSION = 32
# What a newer or an older writer's bytes give, and both formats mean to be read; and
# events long before the cutoff, which in a single example are no sign of a wrong unit.
_HARMLESS = re.compile(
    r"ignored [\d,]+ unknown fields?$|the writer's schema lacks |.*; check their units$"
)
_MISSING = re.compile(r"(\S+) is missing from some records")
# The ways in which warnings name a field.
_NAMED = re.compile(r"'([^']+)'|^\w+\.(\S+) is missing|^(\S+): read ")
_local = threading.local()


def hear_warning(message: object, *_: object, **__: object) -> None:
    """Stands in for `warnings.showwarning`, as a warning may quote a record."""
    getattr(_local, "heard", []).append(str(message).removeprefix("input: "))


def error_of(warning: str) -> DataError:
    named = _NAMED.search(warning)
    reason = re.sub("^left out", "cannot use", warning).removesuffix("; read as absent")
    return DataError(reason, path=named[named.lastindex or 0] if named else None)


@contextmanager
def listening() -> Iterator[list[str]]:
    """The warnings that this thread gives meanwhile."""
    _local.heard = heard = list[str]()
    try:
        yield heard
    finally:
        del _local.heard


class Reading:
    def __init__(
        self,
        reader: Reader[Any],
        model: BaseModel,
        options: Mapping[str, Any],
        most_bytes: int,
        keep: Sequence[str],
    ) -> None:
        self.reader, self.options, self._model = reader, options, model
        self._most_bytes, state = _EXPANSION * most_bytes, model.training_state
        hidden = [*state.keys, *state.left_out]
        read = field_modules(model.network, model.schema).keys() - {
            route.field for each in hidden for route in model.schema.find(each).named
        }
        self._read = {f"{short_name(e.owner)}.{e.union or e.name}" for e in read}
        self._is_plain = not (
            is_related(reader) or reader.schema.item or state.has_cutoffs
        )
        # Judged on the whole are the spelling of Avro's JSON, a document's drift, and
        # whether a label that Protobuf's JSON omits is zero.
        kept = [route.field for each in keep for route in model.schema.find(each).named]
        dicts = () if any(each.is_label or each.child for each in kept) else (dict,)
        types: Any = {".pb": (bytes, *dicts), ".avro": bytes}
        self._plain_types = types.get(reader.suffix, ())

    def load(self, request: Request) -> BaseBatch:
        """What would be a warning is an error: no client reads the server's log."""
        options = self._options(request)
        if request.may_be_file:
            data = self._record_or_file(request.records[0], options)
        else:
            data = self._strictly(request.records, options)
        if self._model.training_state.has_cutoffs:
            anchors(data.examples, self._model.training_state.table)
        return data

    def stands_alone(self, request: Request) -> bool:
        """Whether each record is one example, and reads the same among any others."""
        given = request.cutoff, request.format, self.options.get("cutoff")
        return (
            self._is_plain
            and given == (None, None, None)
            and all(isinstance(each, self._plain_types) for each in request.records)
        )

    def together(self, requests: Sequence[Request]) -> BaseBatch | None:
        """Of those that stand alone; or None, if any needs a closer look."""
        records = [each for request in requests for each in request.records]
        data = self._without_doubt(records, self.options)
        if data is None or data.examples.filtered or len(data) != len(records):
            return None
        return data

    def table_at_fault(self, request: Request) -> str:
        """The joined table that cannot be read, if it is not the records."""
        for name, reader in self.reader.readers.items():
            own = {n: v for n, v in self.options.items() if hasattr(ReadOptions, n)}
            try:
                with listening():
                    reader.load(request.joins[name] if name else request.records, **own)
            except UsageError:
                return str(name or "records")
        return "records"

    def _options(self, request: Request) -> dict[str, Any]:
        options, schema = dict(self.options), self.reader.schema
        # `load` would take a string for a file's name or a URL, and open it.
        for rows in (request.records, *request.joins.values()):
            for each in (each for each in rows if isinstance(each, str | None)):
                got = "null" if each is None else f"the string {shown(each)}"
                raise DataError(f"expected a record, got {got}")
        for name in (e.name for e in schema.joins if e.name not in request.joins):
            raise Refusal(f"give the rows of '{name}', or an empty list, under 'joins'")
        if isinstance(request.cutoff, bool | list | dict):
            raise Refusal("the cutoff is a time, or 'now'")
        given = {"cutoff": request.cutoff, "format": request.format}
        options |= {name: value for name, value in given.items() if value is not None}
        if self._model.training_state.has_cutoffs and options.get("cutoff") is None:
            raise Refusal(
                "the model measures recency from a 'cutoff': a time, or 'now'"
            )
        return options | {"joins": request.joins} if request.joins else options

    def _strictly(self, source: Any, options: Mapping[str, Any]) -> BaseBatch:
        with listening() as heard:
            data: BaseBatch = self.reader.load(source, **options)
        for error in map(error_of, heard):
            missing = _MISSING.match(error.reason)
            if (
                missing[1] in self._read
                if missing
                else not _HARMLESS.match(error.reason)
            ):
                raise error
        return data

    def _without_doubt(
        self, records: list[Any], options: Mapping[str, Any]
    ) -> BaseBatch | None:
        with listening() as heard:
            strict = {**options, "allow_unknown_fields": False}
            data: BaseBatch = self.reader.load(records, **strict)
        return None if heard else data

    def _record_or_file(self, body: bytes, options: Mapping[str, Any]) -> BaseBatch:
        """A file of records does not read as one, or only with unknown fields."""
        error = None
        if not options.get("format"):
            try:
                if (data := self._without_doubt([body], options)) is not None:
                    return data
            except DataError as own:
                error = own
        try:
            self._refuse_expansion(body, options)
            return self._strictly(io.BytesIO(body), options)
        except DataError as other:
            # Either may be what was meant. The one that got to a field says more.
            raise replace(error if error and not other.path else other) from None

    def _refuse_expansion(self, body: bytes, options: Mapping[str, Any]) -> None:
        own = self.reader.readers[""]
        total, reading = 0, self.reader.options(options)[0]
        with listening(), suppress(DataError):
            for part in own.parts(io.BytesIO(body), reading):
                total += stored_size(part) if isinstance(part, Examples) else 0
                if total > self._most_bytes:
                    raise Refusal(
                        f"the body expands to over {self._most_bytes:,} bytes",
                        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                    )
