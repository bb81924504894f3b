"""A language model's steps after a prompt, by the names that optimum gives its inputs and outputs."""

from collections.abc import Iterator

import numpy as np

from fastsim.checking.search import Trial
from fastsim.checking.session import Outcome, RunError, Values
from fastsim.checking.stages import Runner

_STEPS = 3
_PAST, _PRESENT, _MASK = "past_key_values.", "present.", "attention_mask"


def _caches(trial: Trial) -> dict[str, str]:
    """The output that each cache is followed by. Empty unless the trial is a decoder's."""
    pairs = {name: name.replace(_PAST, _PRESENT) for name in trial.feed if name.startswith(_PAST)}
    is_decoder = {"input_ids", _MASK} <= trial.feed.keys() and {"logits", *pairs.values()} <= trial.outputs.keys()
    return pairs if is_decoder and trial.outputs["logits"].ndim == 3 else {}


def steps(runner: Runner, trials: list[Trial]) -> Iterator[Trial]:
    """The original goes on from the trial with the least in its cache, each time with its likeliest token."""
    decoding = [trial for trial in trials if _caches(trial)]
    if not decoding:
        return
    trial = min(decoding, key=lambda it: it.feed[next(iter(_caches(it)))].size)
    for step in range(1, _STEPS + 1):
        feed, mask = trial.feed | {past: trial.outputs[it] for past, it in _caches(trial).items()}, trial.feed[_MASK]
        feed["input_ids"] = trial.outputs["logits"][:, -1:].argmax(-1).astype(feed["input_ids"].dtype)
        feed[_MASK] = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        if "position_ids" in feed:
            feed["position_ids"] = feed["position_ids"][..., -1:] + 1
        if isinstance(outputs := runner.run([feed])[0], RunError):
            return
        yield (trial := Trial(f"step {step} after a prompt", feed, outputs))


def without_padding(trial: Trial, outcome: Outcome) -> Outcome:
    """With the original's entries where a cache holds padding, which no token ever reads."""
    if isinstance(outcome, RunError):
        return outcome
    kept: Values = {}
    for name in _caches(trial).values():
        wanted, is_token = trial.outputs[name], trial.feed[_MASK] != 0
        if name in outcome and outcome[name].shape == wanted.shape and wanted.shape[::2] == is_token.shape:
            kept[name] = np.where(is_token[:, None, :, None], outcome[name], wanted.astype(outcome[name].dtype))
    return outcome | kept
