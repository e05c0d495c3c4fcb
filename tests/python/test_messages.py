"""The package's own protobuf code, against parameters.proto and protoc."""

import dataclasses
import enum
import random
import re
import subprocess

import pytest
from support import ROOT

import varden
from varden import _messages, _wire

PROTO = ROOT / "proto" / "varden" / "parameters.proto"
CLASSES = [each for each in vars(_messages).values() if dataclasses.is_dataclass(each)]
ENUMS = {
    "ElementType": _messages.ElementType,
    "Initializer.Kind": _messages.InitializerKind,
    "Optimizer.Kind": _messages.OptimizerKind,
    "Turn.Mode": _messages.Mode,
    "Request.Operation": _messages.Operation,
}


def read_proto():
    """The fields of each message as {number: (name, type, repeated)}, and each enum's values."""
    found, scope = {}, []
    for line in PROTO.read_text().splitlines():
        line = line.partition("//")[0].strip()
        if opened := re.match(r"(?:message|enum|service) (\w+) {", line):
            scope.append(opened[1])
            found[".".join(scope)] = {}
        elif field := re.fullmatch(r"(repeated )?(\w+) (\w+) = (\d+);", line):
            found[scope[-1]][int(field[4])] = field[3], field[2], bool(field[1])
        elif value := re.fullmatch(r"(\w+) = (\d+);", line):
            found[".".join(scope)][value[1]] = int(value[2])
        if line.endswith("}"):
            scope.pop()
    return found


DEFINED = read_proto()
INTEGERS = {
    "uint32": [1, 300, 2**32 - 1],
    "uint64": [1, 2**40],
    "int64": [-1, 128, -(2**63), 2**63 - 1],
    "fixed64": [1, 2**64 - 1],
}


def test_everything_in_the_proto_is_there_with_its_number():
    ours = {each.__name__ for each in CLASSES} | set(ENUMS)
    assert ours == {name for name, members in DEFINED.items() if members}
    for name, kind in ENUMS.items():
        assert {member.name: member.value for member in kind} == DEFINED[name]
    for each in CLASSES:
        fields = {n: (name, repeated) for n, (name, _, repeated) in _wire.fields_of(each).items()}
        assert fields == {n: (f[0], f[2]) for n, f in DEFINED[each.__name__].items()}


def draw(rng, owner, kind):
    """A value, and how protobuf's text format writes it."""
    if kind in DEFINED and kind not in ENUMS:
        message, text = getattr(_messages, kind)(), ""
        for name, field_kind, repeated in DEFINED[kind].values():
            drawn = [draw(rng, kind, field_kind) for _ in range(3 if repeated else 1)]
            setattr(message, name, [value for value, _ in drawn] if repeated else drawn[0][0])
            text += "".join(f"{name}: {written} " for _, written in drawn)
        return message, f"{{ {text}}}"
    if kind in INTEGERS:
        value = rng.choice(INTEGERS[kind])
    elif kind == "double":
        value = rng.uniform(-1, 1)
    else:
        plain = {"bool": (True, "true"), "string": ("é" * 70, f'"{"é" * 70}"')}
        plain["bytes"] = b"\0\xff", r'"\000\377"'
        if kind in plain:
            return plain[kind]
        value = rng.choice(list(ENUMS.get(kind) or ENUMS[f"{owner}.{kind}"]))
    return value, value.name if isinstance(value, enum.Enum) else repr(value)


def protoc(action, message_class, data):
    command = ["protoc-c", f"-I{PROTO.parent}", f"--{action}=varden.v1.{message_class.__name__}"]
    return subprocess.run([*command, PROTO], input=data, stdout=subprocess.PIPE, check=True).stdout


@pytest.mark.parametrize("message_class", CLASSES)
def test_protoc_and_the_package_understand_each_other(message_class):
    message, text = draw(random.Random(1), None, message_class.__name__)
    theirs = protoc("encode", message_class, text[1:-1].encode())
    assert _wire.decode(message_class, theirs) == message
    ours = _wire.encode(message)
    assert protoc("decode", message_class, ours) == protoc("decode", message_class, theirs)


def test_fields_of_a_later_version_are_skipped():
    later = b"\x78\x81\x01" + b"\x79" + bytes(8) + b"\x7a\x02ab" + b"\x7d" + bytes(4)
    assert _wire.decode(_messages.Response, later + b"\x08\x05").code == 5


@pytest.mark.parametrize("data", [b"\x08", b"\x12\x05ab", b"\x0b", b"\x10\x01", b"\xff" * 11])
def test_a_damaged_message_is_data_loss(data):
    with pytest.raises(varden.DataLossError):
        _wire.decode(_messages.Response, data)
