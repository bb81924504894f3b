"""The check tries the masks and caches on which forms of attention differ."""

import pytest

from fastsim.checking.reference import Reference
from fastsim.options import Request
from test_checking import Model

# The output is 1, or 2 where `odd` holds. The sizes and the mask's last sequence are there for it to look at.
PROBE = """g (int64[batch, seq] input_ids, int64[batch, total] attention_mask, float[batch, 1, past, 8] past_key)
    => (int64[1] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] never = {-5}> {
    new = Shape<start=1>(input_ids)
    old = Shape<start=2, end=3>(past_key)
    rows = Gather(attention_mask, last)
    row = Squeeze(rows, zero)
    first = Gather(row, zero)
    seen = ReduceSum(row)
    length = Shape(row)
    is_hidden = Equal(first, zero)
    is_first_seen = Not(is_hidden)
    sees_some = Greater(seen, zero)
    sees_less = Less(seen, length)
    has_cache = Greater(old, zero)
    has_several = Greater(new, one)
    has_no_cache = Not(has_cache)
    sees_none = Not(sees_some)
    is_padded = And(is_hidden, sees_some)
    is_continued = And(has_cache, has_several)
    odd = %s
    extra = Cast<to=7>(odd)
    y = Add(one, extra)
}"""
ORIGINAL = PROBE % "Equal(new, never)"


@pytest.mark.parametrize(
    "case",
    [
        "And(is_first_seen, sees_less)",
        "And(is_padded, is_continued)",
        "And(is_padded, has_no_cache)",
        "And(sees_none, is_continued)",
    ],
    ids=["a hole", "left padding and several tokens on a cache", "left padding on an empty cache", "a masked row"],
)
def test_a_result_that_is_wrong_only_there_fails(case):
    reference = Reference(Model(ORIGINAL), Request())
    assert reference.compare(Model(ORIGINAL)).status == "passed"
    assert "differs by 1" in reference.compare(Model(PROBE % case)).reason


def test_an_empty_cache_is_not_tried_where_it_is_ruled_out():
    reference = Reference(Model(ORIGINAL), Request(nonempty_dims=True))
    assert reference.compare(Model(PROBE % "Identity(has_no_cache)")).status == "passed"


def test_a_mask_that_is_added_to_scores_hides_with_the_lowest_float():
    text = """g (float[batch, 1, seq, seq] attention_mask) => (bool[?, ?, ?, ?] y) <float k = {%s}> {
        y = Less(attention_mask, k)
    }"""
    assert "left-padded" in Reference(Model(text % "-1e38"), Request()).compare(Model(text % "-inf")).reason
