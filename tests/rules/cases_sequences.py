"""Sequences and optionals whose elements are known."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
PAIR = "float[N,4] x, float[N,4] z"
BOTH = "s = SequenceConstruct(x, z)"
JOINED = "y = ConcatFromSequence<axis=-1>(t)"

fires("known-sequence", "an element", PAIR, f"{BOTH} a = SequenceAt(s, -1) y = Neg(a)", "Neg(z)")
fires("known-sequence", "the length", PAIR, f"{BOTH} y = SequenceLength(s)", "2")
fires("known-sequence", "appending", PAIR, f"{BOTH} t = SequenceInsert(s, x) {JOINED}", "Concat<axis=-1>(x, z, x)")
fires("known-sequence", "inserting", PAIR, f"{BOTH} t = SequenceInsert(s, x, -1) {JOINED}", "Concat<axis=-1>(x, x, z)")
fires("known-sequence", "erasing", PAIR, f"{BOTH} t = SequenceErase(s, 0) a = SequenceAt(t, 0) y = Neg(a)", "Neg(z)")
fires("known-sequence", "erasing all", PAIR, "s = SequenceConstruct(x) t = SequenceErase(s) y = SequenceLength(t)", "0")
declines(
    "known-sequence",
    "an index at run time",
    f"{PAIR}, bool c",
    f"{BOTH} i = Cast<to=7>(c) y = SequenceAt(s, i)",
    because="an operand is not filled with one number",
)
declines(
    "known-sequence",
    "stacking",
    PAIR,
    f"{BOTH} y = ConcatFromSequence<axis=0, new_axis=1>(s)",
    because="stacking would take a node for each element",
)
declines(
    "known-sequence",
    "a dynamic length",
    PAIR,
    "s = SplitToSequence(x) y = SequenceLength(s)",
    because="the sequence's elements are known only at run time",
)

for title, split, index, expected in [
    ("single elements", "<axis=1>(x)", 1, "Gather<axis=1>(x, [1])"),
    ("the axis is dropped", "<axis=-1, keepdims=0>(x)", -1, "Gather<axis=1>(x, -1)"),
    ("a short last part", "<axis=1>(x, 3)", 1, "Slice(x, [3], [6], [1])"),
    ("a list of lengths", "<axis=1>(x, [1,3])", -1, "Slice(x, [1], [4], [1])"),
]:
    fires("element-of-split", title, PAIR, f"s = SplitToSequence{split} y = SequenceAt(s, {index})", expected)
declines(
    "element-of-split",
    "from the end",
    PAIR,
    "s = SplitToSequence(x, 2) y = SequenceAt(s, -1)",
    because="it counts from the end",
    runs_if=lambda N: N > 0,
)
declines(
    "element-of-split",
    "lengths without dims",
    PAIR,
    "s = SplitToSequence<keepdims=0>(x, 1) a = SequenceAt(s, 0) y = Size(a)",
    "SplitToSequence SequenceAt Size",
    runs_if=lambda N: N > 0,
)
fires(
    "element-of-split",
    "the short last part",
    PAIR,
    "s = SplitToSequence<axis=1>(x, 3) y = SequenceAt(s, -1)",
    "Slice(x, [3], [6], [1])",
)
fires("known-sequence", "the length of a split", PAIR, "s = SplitToSequence<axis=1>(x, 3) y = SequenceLength(s)", "2")

TWO = "float[N,4] x, float[M,4] z"
CUT = "c = Concat<axis=0>(x, z) m = Softmax<axis=0>(c) n = Shape<end=1>(x) k = Shape<end=1>(z)"
UNEVEN = f"{CUT} l = Concat<axis=0>(n, k) s = SplitToSequence(m, l) y = SequenceAt(s, 0) y2 = SequenceAt(s, -1)"
fires(
    "element-of-split",
    "a fixed and a dynamic length",
    "float[N,4] x, float[3,4] z",
    UNEVEN,
    "Concat Softmax Slice Slice",
)
fires("sequence-to-split", "dynamic lengths", TWO, UNEVEN, "Concat Softmax Shape Shape Concat Split")
fires(
    "sequence-to-split",
    "one element is two outputs",
    TWO,
    f"""{CUT} l = Concat<axis=0>(n, k) s = SplitToSequence(m, l)
        y = SequenceAt(s, 1) y2 = SequenceAt(s, -1) y3 = SequenceAt(s, 0)""",
    "Concat Softmax Shape Shape Concat Split Identity",
)
LONG = f"s = SplitToSequence(x, [{','.join(['1'] * 300)}])"
fires(
    "sequence-to-split",
    "a long list",
    "float[300,N] x",
    LONG
    + "".join(f" e{i} = SequenceAt(s, {i})" for i in range(300))
    + f" y = Sum({', '.join(f'e{i}' for i in range(300))})",
    "Split Sum",
)
declines(
    "sequence-to-split",
    "it is joined too",
    TWO,
    f"{UNEVEN} y3 = ConcatFromSequence<axis=0>(s)",
    because="read later too",
)

fires("known-optional", "the element", PAIR, "o = Optional(x) a = OptionalGetElement(o) y = Neg(a)", "Neg(x)")
fires("known-optional", "it has one", PAIR, "o = Optional(x) y = OptionalHasElement(o)", "True")
fires("known-optional", "it has none", "", "o = Optional<type = float[1]>() y = OptionalHasElement(o)", "False")
fires("known-optional", "a plain tensor", PAIR, "y = OptionalHasElement(x)", "True", opset=18)
declines(
    "known-optional",
    "chosen at run time",
    "float[1] x, bool c",
    """o = If(c) <
        then_branch = t () => (optional(float[1]) a) { a = Optional(x) },
        else_branch = e () => (optional(float[1]) b) { b = Optional<type = float[1]>() }>
    y = OptionalHasElement(o)""",
    "If OptionalHasElement",
)
