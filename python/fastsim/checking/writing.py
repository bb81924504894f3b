"""Lets a language model write text to be calibrated on, which takes neither a tokenizer nor a data set."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from fastsim.checking.data import Masking, Style, generate
from fastsim.checking.session import LoadError, RunError, Session, Values
from fastsim.checking.signature import Input, read_inputs
from fastsim.checking.sizes import PROMPT, Sizer
from fastsim.job import Job
from fastsim.report import is_cache

SEQUENCES = 32
LENGTH = 128
_FIRST_TOKENS = 256
"""So many sequences of one token join the others, since the first position is like no other and all attend to it."""
_JOINED = (8, 4, 2, 1)
"""How many texts make a prompt. Error feedback would move errors onto the late positions if it never saw them."""

Tokens = NDArray[np.int64]


class Text(NamedTuple):
    batches: list[Tokens]
    first_tokens: Tokens


def write(job: Job) -> Text | None:
    """None if the model cannot."""
    lossless, rng = job.lossless(), np.random.default_rng(0)
    # A quantized table no longer shows how many tokens it has.
    graph = ModelProto.FromString(lossless.build().encode(indexed=True).skeleton()).graph
    if not (decoder := Decoder.of(read_inputs(graph, {}))):
        return None
    # At four bits even a large model fits in memory, and it writes much the same.
    draft = lossless.build(quantize="int4", target="onnxruntime", without=(), skip=()).encode(indexed=True)
    model = ModelProto.FromString(draft.skeleton())
    try:
        with closing(Session(model, draft, job.request.custom_libraries, is_external=False)) as session:
            session.load_for_speed()
            batches = [decoder.sample(session, rng) for _ in range(0, SEQUENCES, decoder.batch)]
    except (LoadError, RunError):
        return None
    return Text(batches, rng.integers(0, decoder.vocabulary, (_FIRST_TOKENS, 1)))


class Decoder(NamedTuple):
    """The inputs of a model that goes on from a cache, and reads nothing but tokens."""

    inputs: list[Input]
    ids: Input
    vocabulary: int

    @staticmethod
    def of(inputs: list[Input]) -> "Decoder | None":
        tokens = [it for it in inputs if it.table_rows and len(it.dims) == 2]
        is_fed = all(it.dtype.kind != "f" or it.is_cache or it.is_mask for it in inputs)
        if not (tokens and is_fed and any(it.is_cache for it in inputs)):
            return None
        ids = max(tokens, key=lambda it: it.table_rows or 0)
        return None if isinstance(ids.dims[1], int) else Decoder(inputs, ids, ids.table_rows or 0)

    @property
    def batch(self) -> int:
        return self.ids.dims[0] if isinstance(self.ids.dims[0], int) else SEQUENCES

    def prompts(self, written: Text) -> Iterator[list[Values]]:
        """The text in long prompts, and then in short ones for a model that takes none so long."""
        if isinstance(self.ids.dims[0], int) and self.batch > 1:
            yield [self._feed(text, 0) for text in written.batches]
            return
        text = np.concatenate(written.batches)
        first_steps = [self._feed(written.first_tokens, 0)] if self.batch > 1 else []
        for joined in _JOINED:
            prompts = (text[at : at + joined].reshape(1, -1) for at in range(0, len(text), joined))
            yield [*(self._feed(prompt, 0) for prompt in prompts), *first_steps]

    def sample(self, session: Session, rng: np.random.Generator) -> Tokens:
        """Writes at temperature 1, from random first tokens. A model with fewer positions writes less."""
        batch = self.batch
        tokens, cache = rng.integers(0, self.vocabulary, (batch, 1)), dict[str, Any]()
        past_names = [it.name for it in self.inputs if it.is_cache]
        for past in range(LENGTH - 1):
            (outputs,) = session.run([self._feed(tokens[:, -1:], past, cache)])
            if isinstance(outputs, RunError):
                if past < 2:
                    raise outputs
                return tokens[:, :-1]
            presents = [value for name, value in outputs.items() if is_cache(name)]
            scores = [it for name, it in outputs.items() if not is_cache(name) and it.shape[-1:] >= (self.vocabulary,)]
            if len(presents) != len(past_names) or not scores:
                raise RunError("it does not score tokens and hand on a cache")
            cache = dict(zip(past_names, presents, strict=True))
            logits = scores[0].reshape(batch, -1)[:, : self.vocabulary].astype(np.float32)
            sums = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1, np.float64)
            drawn = (sums < rng.random((batch, 1)) * sums[:, -1:]).sum(1, keepdims=True)
            tokens = np.hstack([tokens, drawn])
        return tokens

    def _feed(self, tokens: Tokens, past: int, cache: Values | None = None) -> Values:
        plan = PROMPT._replace(batch=len(tokens), length=tokens.shape[1], cache=past)
        layout = next(Sizer(self.inputs, {}, 1).attempts(plan))
        feed = {self.ids.name: tokens.astype(self.ids.dtype), **(cache or {})}
        for spec in self.inputs:
            if spec.is_switch:
                feed[spec.name] = np.full(layout.shapes[spec.name], past > 0)
            elif spec.name not in feed:
                feed[spec.name] = generate(spec, layout, Style.POSITIVE, Masking.HOLE, 0)
        return feed
