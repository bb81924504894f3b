"""The Rust core. A file crosses as its descriptor, or on Windows its handle, which the core duplicates."""

from collections.abc import Callable
from typing import Any, final

from fastsim.options import Request
from fastsim.runtime.host import Host

__all__ = ["MAX_MESSAGE_BYTES", "VERSION", "Encoded", "Model", "data_locations", "rename", "rules"]

VERSION: str
MAX_MESSAGE_BYTES: int

@final
class Model:
    """A decoded and simplified model. It holds its files open, and never changes."""

    def __new__(cls, source: int | bytes, request: Request, host: Host, *, rewrite: bool = True) -> Model:
        """Without `rewrite`, only the inputs and outputs are changed as the request says."""

    @property
    def input_bytes(self) -> int: ...
    def report(self) -> dict[str, Any]: ...
    def explain(self, op: str) -> list[tuple[str, int, str, str]]:
        """The operator, count, reason and an example, for each group of the nodes that are left."""

    def objections(self, rule: str) -> list[str]:
        """Why one rule declines, for each node that is left and of which it has something to say."""

    def ensure_unchanged(self) -> None:
        """Raise if a file that the model reads has been written to since it was opened."""

    def encode(
        self, *, external: bytes | None = None, reused: dict[bytes, bytes] | None = None, indexed: bool = False
    ) -> Encoded:
        """Lay the model out: inline, or with its weights in a new file, in the old files, or behind indices."""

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

def data_locations(source: int | bytes) -> list[bytes]: ...
def rename(old: str, new: str) -> None:
    """As `os.replace`, but on Windows it also replaces a file that is open."""

def rules() -> list[tuple[str, str, str]]:
    """Each rule's name and description, and "exact", "rounds" or "lossy"."""
