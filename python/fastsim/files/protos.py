"""`onnx.ModelProto` in and out, also beyond the 2 GiB that protobuf will serialise or parse at once."""

import tempfile
from contextlib import ExitStack
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import DecodeError, EncodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from fastsim import _core
from fastsim.errors import FastsimError, ModelError
from fastsim.files import walks

# Protobuf's wire types.
VARINT, DELIMITED = 0, 2
FIXED_BYTES = {1: 8, 5: 4}
# A graph's length is filled in afterwards, in a varint padded to this size.
LENGTH_BYTES = 6


def spool(model: onnx.ModelProto) -> BinaryIO:
    """An unnamed file that holds `model`, serialised one node or initializer at a time."""
    try:
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            _write(file, model)
            file.flush()
            on_failure.pop_all()
    except (OSError, EncodeError, ValueError) as error:
        raise ModelError(f"cannot copy the ModelProto to a temporary file: {error}; pass its path instead") from None
    return file


def _write(file: BinaryIO, message: Message) -> None:
    """Protobuf's setters would refuse text that is not UTF-8, so the two outer levels are framed here."""
    for field, values in message.ListFields():
        for value in [values] if isinstance(values, Message | str | bytes | int) else values:
            if isinstance(value, onnx.GraphProto):
                file.write(_varint(field.number << 3 | DELIMITED) + bytes(LENGTH_BYTES))
                start = file.tell()
                _write(file, value)
                length = file.tell() - start
                file.seek(start - LENGTH_BYTES)
                file.write(_varint(length, LENGTH_BYTES))
                file.seek(start + length)
            elif isinstance(value, Message):
                _write_field(file, field.number, DELIMITED, value.SerializeToString())
            else:
                _write_field(file, field.number, VARINT if isinstance(value, int) else DELIMITED, value)
    unknown_fields = UnknownFieldSet(message)
    for unknown in map(unknown_fields.__getitem__, range(len(unknown_fields))):
        _write_field(file, unknown.field_number, unknown.wire_type, unknown.data)


def _write_field(file: BinaryIO, number: int, wire: int, value: Any) -> None:
    file.write(_varint(number << 3 | wire))
    if wire == DELIMITED:
        body = value.encode() if isinstance(value, str) else value
        file.writelines((_varint(len(body)), body))
    elif wire == VARINT:
        file.write(_varint(value % 2**64))
    elif wire in FIXED_BYTES:
        file.write(value.to_bytes(FIXED_BYTES[wire], "little"))
    else:
        raise ValueError(f"its field {number} is a protobuf group, which ONNX does not use")


def _varint(number: int, least_bytes: int = 1) -> bytes:
    encoded = bytearray()
    while number > 0x7F or len(encoded) + 1 < least_bytes:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def to_proto(model: _core.Model) -> onnx.ModelProto:
    encoded = model.encode()
    is_whole = encoded.model_bytes <= _core.MAX_MESSAGE_BYTES
    if not is_whole:
        encoded = model.encode(indexed=True)
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(encoded.skeleton())
    except DecodeError as error:
        raise FastsimError(f"protobuf cannot hold this model ({error}): use save() instead") from None
    if is_whole:
        return proto
    for tensor in filter(walks.is_weight, walks.model_tensors(proto)):
        tensor.raw_data = encoded.read_weight(walks.weight_index(tensor))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return proto
