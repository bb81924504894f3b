"""`onnx.ModelProto` in and out, also beyond the 2 GiB that protobuf will serialise or parse at once."""

import io
import math
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from typing import Any, BinaryIO, Final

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
# A tensor with fewer elements is serialised whole, and never lent.
LARGE_ELEMENTS = 1 << 14
# All that a tensor may have beside `raw_data`, if it is to be taken apart.
LABELS: Final = ("dims", "data_type", "name", "doc_string", "data_location", "metadata_props")


def spool(model: onnx.ModelProto, loans: dict[int, _core.Loan] | None) -> BinaryIO:
    """An unnamed file that holds `model`, serialised one node or initializer at a time.

    Given `loans`, large weights stay in the model, and are entered there by the offsets at which the file lacks them.
    """
    try:
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            _write(file, model, model.ListFields(), loans)
            file.flush()
            on_failure.pop_all()
    except (OSError, EncodeError, ValueError) as error:
        raise ModelError(f"cannot copy the ModelProto to a temporary file: {error}; pass its path instead") from None
    return file


def _write(
    file: BinaryIO, message: Message, fields: Iterable[tuple[Any, Any]], loans: dict[int, _core.Loan] | None
) -> None:
    """Protobuf's setters would refuse text that is not UTF-8, so the two outer levels are framed here."""
    for field, values in fields:
        for value in [values] if isinstance(values, Message | str | bytes | int) else values:
            if isinstance(value, onnx.GraphProto):
                file.write(_varint(field.number << 3 | DELIMITED) + bytes(LENGTH_BYTES))
                start = file.tell()
                _write(file, value, value.ListFields(), loans)
                length = file.tell() - start
                file.seek(start - LENGTH_BYTES)
                file.write(_varint(length, LENGTH_BYTES))
                file.seek(start + length)
            elif isinstance(value, onnx.TensorProto) and math.prod(value.dims) >= LARGE_ELEMENTS:
                _write_weight(file, field.number, value, loans)
            elif isinstance(value, Message):
                _write_field(file, field.number, DELIMITED, value.SerializeToString())
            else:
                _write_field(file, field.number, VARINT if isinstance(value, int) else DELIMITED, value)
    unknown_fields = UnknownFieldSet(message)
    for unknown in map(unknown_fields.__getitem__, range(len(unknown_fields))):
        _write_field(file, unknown.field_number, unknown.wire_type, unknown.data)


def _write_weight(file: BinaryIO, number: int, tensor: onnx.TensorProto, loans: dict[int, _core.Loan] | None) -> None:
    """Serialising would copy its bytes twice."""
    fields = tensor.ListFields()
    others = [value for field, value in fields if field.name not in LABELS]
    if len(others) != 1 or not isinstance(raw_data := others[0], bytes):
        _write_field(file, number, DELIMITED, tensor.SerializeToString())
        return
    labels, body = io.BytesIO(), raw_data if loans is None else b""
    _write(labels, tensor, (pair for pair in fields if pair[0].name in LABELS), None)
    head = labels.getvalue() + _varint(tensor.RAW_DATA_FIELD_NUMBER << 3 | DELIMITED) + _varint(len(body))
    file.writelines((_varint(number << 3 | DELIMITED), _varint(len(head) + len(body)), head, body))
    if loans is not None:
        loans[file.tell()] = _core.Loan(tensor, raw_data)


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


class Unfilled:
    """A result's graph as a `ModelProto`, and its weights. It does not keep the model that it is made from alive."""

    def __init__(self, model: _core.Model) -> None:
        graph, self._weights = model.detach()
        try:
            self._proto: onnx.ModelProto = onnx.ModelProto.FromString(graph.skeleton())
        except DecodeError as error:
            raise FastsimError(f"protobuf cannot hold this model ({error}): use save() instead") from None

    def fill(self) -> onnx.ModelProto:
        """A weight is held twice as it goes in, so the largest go while there is most room."""
        sizes = self._weights.sizes()
        empty = islice(filter(walks.is_weight, walks.model_tensors(self._proto)), len(sizes))
        tensors = {walks.weight_index(tensor): tensor for tensor in empty}
        for index in sorted(tensors, key=sizes.__getitem__, reverse=True):
            _fill(tensors[index], self._weights.take(index))
        return self._proto


def _fill(tensor: onnx.TensorProto, weight: bytes | onnx.TensorProto) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    if isinstance(weight, bytes):
        tensor.raw_data = weight
        return
    # Only a copy of the whole tensor moves its bytes without a stop in Python.
    own = tensor.SerializeToString()
    tensor.CopyFrom(weight)
    for name in LABELS:
        tensor.ClearField(name)
    tensor.DiscardUnknownFields()
    tensor.MergeFromString(own)
