"""A table's rows as documents, for a package whose values may be of any type."""

from typing import Any

from ....formats.files import Records
from ....formats.reader import Reader
from ....schema.tables import Type
from .cells import pa
from .matching import is_filler


def holds_documents(reader: Reader[Any]) -> bool:
    return "yaml" in reader.formats


def rows_of(structs: Any, root: Type) -> Records:
    fields = {each.union or each.name for each in root.fields}
    fillers = [
        e.name for e in structs.type if is_filler(e.name) and e.name not in fields
    ]
    for row in _values(structs):
        for name in fillers if row else ():
            del row[name]
        yield None, row


def _values(array: Any) -> list[Any]:
    """Like `to_pylist`, with maps as dicts, and times as text so that any year fits."""
    type_, kinds = array.type, pa.types
    if kinds.is_dictionary(type_):
        return _values(array.dictionary_decode())
    if kinds.is_timestamp(type_):
        texts = array.to_numpy(zero_copy_only=False).astype(str)
        values: list[Any] = [f"{each}Z" if type_.tz else str(each) for each in texts]
    elif kinds.is_struct(type_) and type_.num_fields:
        names, columns = [each.name for each in type_], map(_values, array.flatten())
        values = [dict(zip(names, e, strict=True)) for e in zip(*columns, strict=True)]
    elif kinds.is_map(type_) or kinds.is_list(type_) or kinds.is_large_list(type_):
        first, *ends = array.offsets.to_pylist()
        items = _values(array.values[first : ends[-1] if ends else first])
        spans = zip([first, *ends], ends, strict=False)
        values = [items[start - first : end - first] for start, end in spans]
        if kinds.is_map(type_):
            values = [dict(each.values() for each in pairs) for pairs in values]
    else:
        return list(array.to_pylist())
    is_valid = array.is_valid().to_pylist()
    return [
        e if is_there else None for e, is_there in zip(values, is_valid, strict=True)
    ]
