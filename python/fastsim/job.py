"""An open model and what is asked of it."""

from typing import Any, NamedTuple

from fastsim import _core
from fastsim.errors import ModelError
from fastsim.files.loading import Input
from fastsim.options import Request
from fastsim.runtime.host import Host


class Observer:
    """Is told how a run is getting on. This one does nothing about it."""

    wants_steps = False

    def stage(self, description: str) -> None:
        pass

    def detail(self, description: str) -> None:
        pass

    def progress(self, done: int, total: int) -> None:
        pass


class Job(NamedTuple):
    """The check builds it several times over."""

    source: Input
    request: Request
    observer: Observer

    def build(self, host: Host | None = None, *, rewrite: bool = True, **changes: Any) -> _core.Model:
        """`changes` are made to the request, for this once."""
        host = host or Host(self.source, self.request)
        request = self.request.replace(**changes)
        try:
            return _core.Model(self.source.contents, request, host, rewrite=rewrite, loans=self.source.loans)
        except ModelError as error:
            raise ModelError(f"{self.source.name}: {error.args[0]}") from None

    def lossless(self) -> "Job":
        return self._replace(request=self.request.lossless())
