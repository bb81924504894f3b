"""What a user should know about a check that did not fail."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from fastsim.checking import drift
from fastsim.checking.comparison import Gap
from fastsim.checking.search import Trial
from fastsim.checking.session import RunError, Values
from fastsim.options import Request
from fastsim.report import Drift, is_cache
from fastsim.text import format_share

_LARGE_DRIFT, _LARGE_KL = 0.25, 0.5
_NOTABLE_DRIFT = 0.05
_FAR_MORE = 8
"""A default session also rounds the inputs of quantized layers to 8 bits, which multiplies the drift by less."""


def on_noise(gaps: Mapping[str, Gap]) -> tuple[str, ...]:
    excused = [name for name, gap in gaps.items() if gap.noise and not gap.fault]
    if not excused:
        return ()
    name = min(excused, key=lambda name: (is_cache(name), -gaps[name].largest))
    return (
        f"The tolerance allows for the original, whose {name} moves by {gaps[name].noise:.3g} under other last bits.",
    )


def on_shared_failure(trial: Trial, error: RunError) -> str:
    return f"Neither the original nor the result runs in a default session of onnxruntime ({trial.label}): {error}"


def on_optimizer_drift(runs: Iterable[tuple[Trial, Values, Values]]) -> str:
    """`runs` have the outputs with the optimiser off, and on."""

    def excesses() -> Iterator[tuple[bool, float, str]]:
        for trial, plain, optimized in runs:
            for name, expected in trial.outputs.items():
                off, on = (drift.relative(expected, outputs[name]) for outputs in (plain, optimized))
                if on > max(_FAR_MORE * off, _NOTABLE_DRIFT):
                    figures = f"by {format_share(on)}, against {format_share(off)} with its optimiser off"
                    text = f"Only in a default session of onnxruntime, {name} drifts {figures} ({trial.label})."
                    yield not is_cache(name), on, text

    return max(excesses(), default=(False, 0, ""))[-1]


def on_hidden_drift(drifts: Sequence[Drift]) -> Iterator[str]:
    """A default session on the CPU computes float16 in float32."""
    hidden = [(it.unoptimized or 0, it.output) for it in drifts if (it.unoptimized or 0) > max(2 * it.relative, 0.01)]
    if hidden:
        share, name = max(hidden, key=lambda it: (not is_cache(it[1]), it))
        yield f"With the optimiser off and each result rounded, as on a GPU, {name} drifts by {format_share(share)}."


def on_large_drift(drifts: Sequence[Drift], request: Request, is_generated: bool) -> str:
    judged = [it for it in drifts if not is_cache(it.output)] or drifts
    if not any(it.relative > _LARGE_DRIFT or (it.kl or 0) > _LARGE_KL for it in judged):
        return ""
    if is_generated:
        return (
            f"The drift is large, but random inputs may be the cause: {request.spell('check_inputs')} takes real ones."
        )
    return f"The drift is large: {request.spell('check_rtol')} sets a limit for it."
