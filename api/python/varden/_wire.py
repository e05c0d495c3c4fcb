"""Protobuf's encoding, for just the kinds of field that parameters.proto has.

A message is a dataclass whose fields are numbered from 1 in the order in which they are written.
"""

from __future__ import annotations

import dataclasses
import functools
import struct
from collections.abc import Iterator
from typing import Any, TypeVar, cast

from ._errors import DataLossError

M = TypeVar("M")

_VARINT, _EIGHT_BYTES, _DELIMITED, _FOUR_BYTES = 0, 1, 2, 5
_FIXED = {"double": struct.Struct("<d"), "fixed64": struct.Struct("<Q")}
_DEFAULTS = {"string": "", "bytes": b"", "bool": False, "double": 0.0, "fixed64": 0, "integer": 0}


def field(kind: str | type, *, repeated: bool = False) -> Any:
    """`kind` is a message's class, or a scalar's name. Enums and varints are all "integer"."""
    if repeated:
        return dataclasses.field(default_factory=list, metadata={"kind": kind, "repeated": True})
    default = _DEFAULTS[kind] if isinstance(kind, str) else None
    return dataclasses.field(default=default, metadata={"kind": kind, "repeated": False})


@functools.cache
def fields_of(message_class: Any) -> dict[int, tuple[str, Any, bool]]:
    """By number: the name, the kind, and whether it is repeated."""
    return {
        number: (each.name, each.metadata["kind"], each.metadata["repeated"])
        for number, each in enumerate(dataclasses.fields(message_class), 1)
    }


def _wire_type(kind: Any) -> int:
    if kind in ("integer", "bool"):
        return _VARINT
    return _EIGHT_BYTES if kind in _FIXED else _DELIMITED


def _varint(value: int) -> bytearray:
    value &= (1 << 64) - 1
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return out


def delimiter(number: int, size: int) -> bytearray:
    """What comes before `size` bytes of a string, bytes or message field."""
    return _varint(number << 3 | _DELIMITED) + _varint(size)


def encode(message: Any) -> bytes:
    out = bytearray()
    for number, (name, kind, repeated) in fields_of(message.__class__).items():
        value = getattr(message, name)
        if not repeated and not value:
            continue
        wire_type = _wire_type(kind)
        for each in value if repeated else (value,):
            if wire_type == _DELIMITED:
                body = each.encode() if kind == "string" else each
                body = encode(each) if isinstance(kind, type) else body
                out += delimiter(number, len(body)) + body
            else:
                out += _varint(number << 3 | wire_type)
                out += _varint(int(each)) if wire_type == _VARINT else _FIXED[kind].pack(each)
    return bytes(out)


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """The value, and where it ends."""
    value = 0
    for i, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, at + i + 1
    raise DataLossError("A message has a number with no end")


def _split(data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """The number, wire type and bytes of each field."""
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        if tag & 7 == _VARINT:
            size = _read_varint(data, at)[1] - at
        elif tag & 7 == _DELIMITED:
            size, at = _read_varint(data, at)
        elif tag & 7 in (_EIGHT_BYTES, _FOUR_BYTES):
            size = 8 if tag & 7 == _EIGHT_BYTES else 4
        else:
            raise DataLossError(f"A message has a field of wire type {tag & 7}")
        if size > len(data) - at:
            raise DataLossError("A message ends inside a field")
        yield tag >> 3, tag & 7, data[at : at + size]
        at += size


def _values(kind: Any, body: memoryview) -> Iterator[object]:
    """There is one, unless they are packed integers."""
    if _wire_type(kind) == _VARINT:
        at = 0
        while at < len(body):
            value, at = _read_varint(body, at)
            yield bool(value) if kind == "bool" else value - (value >> 63 << 64)
    elif kind in _FIXED:
        yield _FIXED[kind].unpack(body)[0]
    elif kind == "string":
        yield str(body, "utf-8", "replace")
    else:
        yield body if kind == "bytes" else decode(kind, body)


def decode(message_class: type[M], data: bytes | memoryview) -> M:
    """Skips fields that it does not know. Those of bytes are views of `data`."""
    message = message_class()
    fields = fields_of(cast(type, message_class))
    for number, wire_type, body in _split(memoryview(data)):
        if number not in fields:
            continue
        name, kind, repeated = fields[number]
        if wire_type != _wire_type(kind) and not (repeated and wire_type == _DELIMITED):
            raise DataLossError(f"A message's field '{name}' has wire type {wire_type}")
        for value in _values(kind, body):
            if repeated:
                getattr(message, name).append(value)
            else:
                setattr(message, name, value)
    return message
