"""What a run is asked to do. `declarations` lists the options, and `readers` reads them as people write them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from fastsim.errors import OptionError
from fastsim.options.declarations import OPTIONS, Options, Weights
from fastsim.options.readers import Path, Shape

__all__ = ["OPTIONS", "Options", "Path", "Request", "Shape", "Weights"]

_LOSSY = ("dtype", "quantize", "quantize_cache", "io_types")
_NEEDS = {
    "block_size": ["quantize"],
    "max_size": ["quantize"],
    "quantize_cache": ["calibrate"],
    "calibrate": ["dtype", "quantize", "quantize_cache"],
    "keep_layers": ["dtype", "quantize"],
}


class Request(SimpleNamespace):
    """Not public. It has each option as an attribute, in the form that its reader gives, and also those below."""

    is_command: bool = False
    """Whether messages name flags rather than keywords."""

    # What only `compat` asks for.
    overwrite_fixed_dims: bool = False
    dropped_outputs: Sequence[str] = ()
    check_shapes: Mapping[str, Sequence[int]] | None = None
    check_runs: int = 1
    custom_libraries: Sequence[str] = ()

    # What only bisection and the most verbose output ask for.
    stop_after: int | None = None
    trace: bool = False

    def __init__(self, **values: Any) -> None:
        super().__init__(**{name: _default(name) for name in OPTIONS} | values)

    def replace(self, **values: Any) -> Request:
        return Request(**vars(self) | values)

    def read(self, given: Mapping[str, Any]) -> Request:
        """A request that also has these options, as a caller gave them."""
        values = {}
        for name, value in given.items():
            if value is None:
                continue
            option = OPTIONS[name]
            try:
                values[name] = ((self.is_command and option.parse) or option.read)(value)
            except OptionError as error:
                label, fault = self.spell(name) if self.is_command else name, error.args[0]
                raise OptionError(label + fault[2:] if fault.startswith("it ") else f"{label}: {fault}") from None
        return self.replace(**values)

    def spell(self, option: str, values: Sequence[str] = ()) -> str:
        """An option as this caller writes it. `values` are the words that would follow its flag."""
        if option == "list_rules":
            return "--list-rules" if self.is_command else "fastsim.rules()"
        declared = OPTIONS[option]
        return (declared.as_flag if self.is_command else declared.as_keyword)(option, values)

    def ensure_consistent(self) -> None:
        for strict in filter(self._is_set, ("exact", "reuse_weights")):
            for lossy in filter(self._is_set, _LOSSY):
                raise OptionError(
                    f"{self.spell(strict)} rules out {self.spell(lossy)}, which changes weights or results"
                )
        for name, needed in _NEEDS.items():
            if self._is_set(name) and not any(map(self._is_set, needed)):
                raise OptionError(f"{self.spell(name)} does nothing without {' or '.join(map(self.spell, needed))}")
        if self.calibrate and not (self.quantize or self.quantize_cache or self.dtype == "float16"):
            needed = [self.spell("dtype", ["float16"]), self.spell("quantize"), self.spell("quantize_cache")]
            raise OptionError(f"{self.spell('calibrate')} does nothing without {' or '.join(needed)}")
        if self.reuse_weights and self.weights == "inline":
            raise OptionError(
                f"weights cannot be both reused in their data files ({self.spell('reuse_weights')}) "
                f"and written inline ({self.spell('weights', ['inline'])})"
            )

    @property
    def wants_check(self) -> bool:
        """A setting of the check asks for one, since it would otherwise go unused."""
        settings = (self.check_inputs, self.check_shapes, self.check_rtol, self.check_atol)
        return self.check or any(setting is not None for setting in settings)

    @property
    def is_lossy(self) -> bool:
        return any(map(self._is_set, _LOSSY))

    def lossless(self) -> Request:
        return self.replace(**{name: _default(name) for name in (*_LOSSY, *_NEEDS)})

    @property
    def defaults_are_constants(self) -> bool | None:
        return None if self.initializer_inputs == "auto" else self.initializer_inputs == "constants"

    def _is_set(self, name: str) -> bool:
        value = getattr(self, name)
        return bool(value and value != _default(name))


def _default(name: str) -> Any:
    option = OPTIONS[name]
    return () if option.takes_several or option.repeats else option.keyword_default
