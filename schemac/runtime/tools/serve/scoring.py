"""Answering several requests with one run of the model, and failing each alone."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any

import torch

from ...data.batch import BaseBatch, Examples
from ...data.shaping import with_facts
from ...model import BaseModel
from ...nn.heads import Columns
from ...schema.errors import UsageError
from .reading import Reading, error_of, listening
from .requests import Refusal, Request, is_related
from .rows import Answers, Row, copied, rows_of, sources_of

# Beyond so many bad records in a request, the rest is not tried.
_MOST_ERRORS = 100


@dataclass
class Scorer:
    model: BaseModel
    answers: Answers
    reading: Reading
    keep: Sequence[str]
    most_examples: int
    device: torch.device
    # It is shown the examples of each run.
    watch: Callable[[Examples], None] = lambda _: None

    def __call__(self, requests: Sequence[Request]) -> list[Columns | Exception]:
        if len(requests) > 1 and all(map(self.reading.stands_alone, requests)):
            found = _attempt(self._together, requests)
            if isinstance(found, list):
                return found
        results: dict[int, Any] = {}
        # Examples with a cutoff cannot be joined to those without.
        alike: dict[frozenset[str], dict[int, BaseBatch]] = {}
        for index, request in enumerate(requests):
            results[index] = data = _attempt(self._load, request)
            if isinstance(data, BaseBatch):
                alike.setdefault(frozenset(data.examples.facts), {})[index] = data
        for own in alike.values():
            results |= zip(own, self._each([*own.values()]), strict=True)
        return [
            _attempt(self._refusal, request, e) if isinstance(e, UsageError) else e
            for request, e in zip(requests, results.values(), strict=True)
        ]

    def columns(self, batches: Sequence[BaseBatch]) -> tuple[list[Columns], Examples]:
        examples = Examples.join([each.examples for each in batches])
        joined = self.model.batch_class(examples, (), self.device)
        with listening() as heard:
            answers = self.answers(joined, True)
        for message in heard:
            raise error_of(message)
        sources = sources_of(self.model, examples, self.keep, self.answers.parts)
        ends = itertools.accumulate(map(len, batches))
        return [
            copied(sources, data, as_json=True)
            | {name: each[end - len(data) : end] for name, each in answers.items()}
            for data, end in zip(batches, ends, strict=True)
        ], examples

    def _together(self, requests: Sequence[Request]) -> list[Columns] | None:
        """With one `load`, whose cost is mostly the same for any number of records."""
        sizes = [len(each.records) for each in requests]
        self._refuse_over(max(sizes))
        if (data := self.reading.together(requests)) is None:
            return None
        (columns,), examples = self.columns([data])
        self.watch(examples)
        return [
            {name: each[start:end] for name, each in columns.items()}
            for start, end in itertools.pairwise([0, *itertools.accumulate(sizes)])
        ]

    def _load(self, request: Request) -> BaseBatch:
        if not self.model.schema.grouping:
            self._refuse_over(len(request.records))
        self._refuse_over(len(data := self.reading.load(request)))
        return data

    def _refuse_over(self, count: int) -> None:
        if count > self.most_examples:
            raise Refusal(
                f"{count:,} examples are over the limit of {self.most_examples:,}",
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            )

    def _each(self, batches: list[BaseBatch]) -> list[Any]:
        """Their columns or errors. Halving finds those that fail in few runs."""
        if not isinstance(found := _attempt(self.columns, batches), Exception):
            self.watch(found[1])
            return [*found[0]]
        if not (half := len(batches) // 2):
            return [found]
        return self._each(batches[:half]) + self._each(batches[half:])

    def _refusal(self, request: Request, error: UsageError) -> Refusal:
        """It names each bad record, and has the rows of those that stand alone."""
        errors, rows = list[Row](), list[Row]()
        if is_related(self.reading.reader) or request.may_be_file:
            number, table = getattr(error, "record", None), "records"
            if number and request.joins:
                table = self.reading.table_at_fault(request)
            errors.append(_described(error, number and number - 1, table))
        elif len(request.records) > 1:
            self._sift(request, 0, errors, rows)
        errors = errors or [_described(error, 0 if len(request.records) == 1 else None)]
        return Refusal(errors[0]["error"], errors=errors, rows=rows)

    def _sift(self, request: Request, start: int, errors: Any, rows: Any) -> None:
        half = len(request.records) // 2
        for first, own in ((0, request.records[:half]), (half, request.records[half:])):
            if len(errors) >= _MOST_ERRORS:
                return
            part, first = replace(request, records=own), start + first
            try:
                data = self._load(part)
                numbers = data.examples.facts["record"] + first
                data = type(data)(with_facts(data.examples, record=numbers))
                (columns,), _ = self.columns([data])
                name = "_record" if "record" in columns else "record"
                index = {} if self.model.schema.item else {name: numbers.tolist()}
                rows += rows_of(index | columns)
            except UsageError as error:
                if len(own) > 1:
                    self._sift(part, first, errors, rows)
                else:
                    errors.append(_described(error, first))


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """Its result, or its error, which is for one request alone."""
    try:
        return work(*arguments)
    except Exception as error:  # noqa: BLE001
        return error


def _described(error: UsageError, record: int | None, table: str = "records") -> Row:
    field, reason = getattr(error, "path", None), getattr(error, "reason", str(error))
    place = [
        None if record is None else f"{table}[{record}]",
        field and f"field {field}",
    ]
    text = ": ".join(filter(None, [", ".join(filter(None, place)), reason]))
    return {"record": record, "field": field or None, "error": text}
