"""What a check found. Kept apart from `checking`, so that reading a report imports no runtime."""

from typing import Literal, NamedTuple


class Difference(NamedTuple):
    """How far one output of the result strayed from the original's, over all runs."""

    output: str
    largest: float
    """The largest absolute difference; infinite if shapes, types or the places of NaN differ."""
    within_tolerance: bool


class Check(NamedTuple):
    """The outcome of running the original and the result side by side."""

    status: Literal["passed", "failed", "unchecked"]
    reason: str = ""
    """Why it failed or could not be checked."""
    differences: tuple[Difference, ...] = ()
    runs: tuple[str, ...] = ()
    """The sizes and switches of each run, such as `batch=2, sequence=5, use_cache=True`."""
