"""The Rust core. A file crosses as its descriptor, or on Windows its handle, which the core duplicates."""

from collections.abc import Callable
from typing import Literal, final

import onnx

__all__ = [
    "MAX_MESSAGE_BYTES",
    "VERSION",
    "Detached",
    "Encoded",
    "Explanation",
    "Loan",
    "Model",
    "NodeSummary",
    "Port",
    "Report",
    "Rule",
    "Step",
    "data_locations",
    "expansions",
    "rename",
    "rules",
    "targets",
]

VERSION: str
MAX_MESSAGE_BYTES: int

@final
class Model:
    """A decoded and simplified model. It holds its files open, and never changes."""

    def __new__(
        cls,
        source: int | bytes,
        request: object,
        host: object,
        *,
        rewrite: bool = True,
        loans: dict[int, Loan] | None = None,
    ) -> Model:
        """Takes a `Request` and a `Host`. Without `rewrite`, only the inputs and outputs are changed.

        Each of `loans` fills the empty `raw_data` at that offset of `source`.
        """

    @property
    def input_bytes(self) -> int: ...
    def inputs(self) -> list[tuple[str, list[int | None]]]:
        """Those without a default, each with its name and its declared sizes."""

    def outputs(self) -> list[tuple[str, list[int | None]]]: ...
    def report(self) -> Report: ...
    def explain(self, op: str) -> list[Explanation]: ...
    def objections(self, rule: str) -> list[str]:
        """Why one rule declines, for each node that is left and of which it has something to say."""

    def ensure_unchanged(self) -> None:
        """Raise if a file that the model reads has been written to since it was opened."""

    def encode(
        self, *, external: bytes | None = None, reused: dict[bytes, bytes] | None = None, indexed: bool = False
    ) -> Encoded:
        """Lay the model out: inline, or with its weights in a new file, in the old files, or behind indices."""

    def detach(self) -> tuple[Encoded, Detached]:
        """The inline model with indices in place of its large `raw_data`, and what those stand for."""

@final
class Loan:
    """A weight that stays in the caller's tensor, which must not change while a model reads it."""

    def __new__(cls, tensor: onnx.TensorProto, raw_data: bytes) -> Loan: ...

@final
class Detached:
    def sizes(self) -> list[int]: ...
    def take(self, index: int) -> bytes | onnx.TensorProto:
        """A weight, once: its bytes, or the lent tensor that has them."""

@final
class Encoded:
    """The contents of a model file and its data file. Weights are read only as they are written."""

    @property
    def model_bytes(self) -> int: ...
    @property
    def data_bytes(self) -> int: ...
    def write_model(self, handle: int, progress: Callable[[int], object]) -> None: ...
    def write_data(self, handle: int, progress: Callable[[int], object]) -> None: ...
    def skeleton(self) -> bytes:
        """The model file."""

    def read_weight(self, index: int) -> bytes:
        """The tensor whose offset in an `indexed` model is `index`."""

    def write_weights(self, handle: int, places: list[tuple[int, int]]) -> None:
        """Writes such tensors to an empty file. Each index comes with an offset, and those ascend."""

@final
class Report:
    before: dict[str, int]
    after: dict[str, int]
    rules: list[tuple[str, int]]
    notes: list[str]
    warnings: list[str]
    has_cache_in_place: bool
    sweeps: int
    steps: int
    trace: list[Step]  # every step, if the request asks for that
    examples: list[Step]  # the first step of each rule

@final
class Step:
    rule: str
    subject: str
    removed: list[NodeSummary]  # a node that was changed in place is both removed and added
    added: list[NodeSummary]
    replaced: list[tuple[Port, Port]]  # values that gave way, each with the one that is read in its place
    is_partial: bool  # whether it touched more nodes than are listed
    def forwarded(self) -> list[tuple[Port, Port]]:
        """The replacements by a value that no added node computes."""

    def changes(self) -> list[str]: ...

@final
class NodeSummary:
    operator: str
    attributes: list[str]
    text: str  # in ONNX's text syntax
    inputs: list[Port]
    outputs: list[Port]

@final
class Port:
    identity: int  # tells values apart, which names do not
    name: str
    form: str  # as in `float[2,?]`
    is_constant: bool

@final
class Explanation:
    operator: str
    nodes: int
    reason: str
    example: str

@final
class Rule:
    name: str
    description: str
    accuracy: Literal["exact", "rounds", "lossy"]

def data_locations(source: int | bytes) -> list[bytes]: ...
def rename(old: str, new: str) -> None:
    """As `os.replace`, but on Windows it also replaces a file that is open."""

def expansions() -> list[str]: ...
def rules() -> list[Rule]: ...
def targets() -> list[str]: ...
