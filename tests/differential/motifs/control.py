"""If, Loop, Scan and local functions, with any other motifs inside."""

from onnx import AttributeProto, helper

from .. import measures, ops, steps
from ..builder import Builder
from ..dims import at_least, each, is_fixed, replaced
from ..dtypes import BOOL, FLOATS, I64, NUMBERS, TOLERANCE
from .registry import grow, motif

FUNCTION_DOMAIN = "local"


def _scope(b, **options):
    b.require(b.depth < 2)
    return Builder(b.draft, b, **options)


def _parameter(scope, dtype, shape, source=None):
    value = scope.value(dtype, shape)
    if source and source.is_float:
        # What a later trip brings is not known yet, so assume that it is rounded.
        value.tolerance, value.wobbles = max(source.tolerance, TOLERANCE[dtype]), source.wobbles
    return value


def _own(scope, values):
    """The outputs of a scope must be distinct and computed in it."""
    owned = []
    for value in values:
        owned.append(value if value in scope.computed and value not in owned else scope.op("Identity", [value]))
    return owned


def _graph(scope, inputs, outputs, vague=()):
    def declared(value):
        return value.declared([dim if is_fixed(dim) and value not in vague else None for dim in value.shape])

    inputs, outputs = [declared(value) for value in inputs], [declared(value) for value in outputs]
    return helper.make_graph(scope.nodes, "body", inputs, outputs, scope.initializers)


def _if(b, condition, branches, results, shapes):
    results = [_own(branch, values) for branch, values in zip(branches, results, strict=True)]
    outputs = [b.value(value.dtype, shape) for value, shape in zip(results[0], shapes, strict=True)]
    then, otherwise = (_graph(branch, [], values) for branch, values in zip(branches, results, strict=True))
    b.node("If", [condition], outputs, results[0] + results[1], then_branch=then, else_branch=otherwise)
    return outputs[-1]


@motif(7)
def branch(b):
    condition = measures.condition(b)
    branches = first, second = [_scope(b), _scope(b)]
    results = [[grow(first)] + [first.pick() for _ in range(b.chance(0.3))], []]
    if b.chance(0.6):
        grow(second)
    for value in results[0]:
        differently_shaped = b.opset >= 11 and b.chance(0.6)
        other = (
            second.pick([value.dtype], [value.rank]) if differently_shaped else second.like(value.dtype, value.shape)
        )
        results[1].append(other)
    if b.chance(0.5):
        branches.reverse()
        results.reverse()
    shapes = [
        [each(measures.ARITHMETIC["Where"], *condition.contents, *dims) for dims in zip(x.shape, y.shape, strict=True)]
        for x, y in zip(*results, strict=True)
    ]
    return _if(b, condition, branches, results, shapes)


@motif(1)
def squeeze_if_one(b):
    """PyTorch's `squeeze(axis)`, whose result has no one rank."""
    x = b.pick(ranks=range(1, 5))
    axis = steps.any_axis(b, x)
    b.require(b.opset >= 11 and (x.shape[axis] == 1 or not is_fixed(x.shape[axis])))
    condition = measures.calculate(b, "Equal", measures.dim_of(b, x, axis), 1)
    then, otherwise = _scope(b), _scope(b)
    y = _if(b, condition, [then, otherwise], [[ops.squeeze(then, x, [axis])], [x]], [x.shape])
    b.withdraw(y)
    return b.op("Shape", [y], [each(lambda squeezed: x.rank - squeezed, *condition.contents)], I64)


@motif(1)
def guarded_failure(b):
    """A branch that is never taken, and could not be computed."""
    never = b.input(BOOL, (), (False,))
    then, otherwise = _scope(b), _scope(b)
    table = then.ints([1, 2])
    if b.chance(0.5):
        broken = ops.gather(then, table, then.ints([0, 5]), 0)
    else:  # onnxruntime refuses to load a Div whose divisor is a constant zero.
        broken = ops.apply(then, "Div", table, ops.apply(then, "Sub", table, table))
    return _if(b, never, [then, otherwise], [[broken], [otherwise.like(I64, (2,))]], [(2,)])


def _next_state(body, state):
    """A value that can take the place of `state` in the next trip."""
    steps.walk(body, state, steps.ELEMENTWISE, 1)
    if body.chance(0.6):
        grow(body)
    fitting = [value for value in body.computed if (value.dtype, value.shape) == (state.dtype, state.shape)]
    return fitting[-1] if fitting and body.chance(0.9) else state


def _trips(b):
    """The first two inputs of a Loop, and the number of trips that they allow."""
    count = measures.as_scalar(b, measures.any_size(b)) if b.chance(0.3) else b.ints(b.choice([0, 0, 1, 1, 2, 3]))
    b.require(at_least(5, *count.contents))
    start = b.sometimes(measures.as_scalar(b, measures.condition(b)) if b.chance(0.3) else b.constant(True, BOOL), 0.8)
    return count, start, count.contents[0] * (each(int, *start.contents) if start else 1)


@motif(5)
def loop(b):
    x = b.pick()
    count, start, trips = _trips(b)
    body = _scope(b)
    trip, going, state = body.value(I64, ()), body.value(BOOL, ()), _parameter(body, x.dtype, x.shape, x)
    body.pool += [trip, state]
    go_on = going
    if start and b.chance(0.25):
        go_on, trips = ops.apply(body, "Less", trip, 1), each(min, trips, 2)
        count = b.sometimes(count) if count.contents[0] in (2, 3) else count
    results, outputs = [go_on, _next_state(body, state)], [b.value(x.dtype, x.shape)]
    if b.chance(0.4):
        results.append(body.pick())
        if not is_fixed(*results[-1].shape):  # With no trip, onnxruntime makes up the dims.
            b.require_elements(trips)
        outputs.append(b.value(results[-1].dtype, (trips, *results[-1].shape)))
    results = _own(body, results)
    b.node("Loop", [count, start, x], outputs, results, body=_graph(body, [trip, going, state], results))
    return outputs[-1]


@motif(2)
def growing_loop(b):
    """The carried values are not what they start as: a tensor that grows, and a constant that counts its rows."""
    x = b.pick(ranks=range(1, 4))
    count, start, trips = _trips(b)
    body = _scope(b)
    parameters = _, going, state, rows = [
        body.value(*kind) for kind in [(I64, ()), (BOOL, ()), (x.dtype, x.shape), (I64, ())]
    ]
    longer = ops.concat(body, [state, x], 0)
    total = ops.apply(body, "Add", rows, ops.gather(body, measures.shape_of(body, state), body.ints(0), 0))
    graph = _graph(body, parameters, _own(body, [going, longer, total]), vague=[state, longer])
    outputs = [b.value(x.dtype, replaced(x.shape, 0, x.shape[0] * (trips + 1))), b.value(I64, ())]
    b.node("Loop", [count, start, x, b.ints(0)], outputs, body=graph)
    return outputs[0]


@motif(2)
def loop_of_two_values(b):
    """Only the last result is sure to be read. The other value may feed it, or be carried for nothing."""
    x = b.pick()
    count, start, _ = _trips(b)
    body = _scope(b)
    trip, going = body.value(I64, ()), body.value(BOOL, ())
    states = [_parameter(body, x.dtype, x.shape, x) for _ in range(2)]
    returned = [steps.combine(body, state, body.choice(states)) for state in states]
    b.require(all((value.dtype, value.shape) == (x.dtype, x.shape) for value in returned))
    results, outputs = _own(body, [going, *returned]), [b.value(x.dtype, x.shape) for _ in states]
    initial = [x, b.like(x.dtype, x.shape)]
    b.node("Loop", [count, start, *initial], outputs, results, body=_graph(body, [trip, going, *states], results))
    b.withdraw(*outputs[: b.chance(0.7)])
    return outputs[-1]


@motif(3)
def scan(b):
    b.require(b.opset >= 9)
    x = b.pick(NUMBERS, range(1, 4))
    b.require_elements(x.size)
    axis = steps.any_axis(b, x)
    start = b.like(x.dtype, replaced(x.shape, axis))
    body = _scope(b)
    state, row = _parameter(body, x.dtype, start.shape, start), _parameter(body, x.dtype, start.shape, x)
    body.pool += [row, state]
    results = _own(body, [_next_state(body, ops.apply(body, "Add", state, row)), body.pick()])
    emitted = results[1]
    b.require_elements(emitted.size)
    stacked = b.randint(0, emitted.rank)
    outputs = [b.value(x.dtype, start.shape)]
    outputs.append(b.value(emitted.dtype, (*emitted.shape[:stacked], x.shape[axis], *emitted.shape[stacked:])))
    b.node(
        "Scan",
        [start, x],
        outputs,
        results,
        body=_graph(body, [state, row], results),
        num_scan_inputs=1,
        scan_input_axes=[ops.spelled(b, axis, x.rank)] if axis else None,
        scan_input_directions=b.sometimes([1], 0.3),
        scan_output_axes=[ops.spelled(b, stacked, emitted.rank + 1)] if stacked else None,
    )
    return outputs[1]


@motif(4)
def function(b):
    """A function with an attribute that may be given, defaulted or absent, and an input that may be omitted."""
    b.require(b.draft.ir_version >= 8)
    x = b.pick(FLOATS)
    body = _scope(b, function=True)
    parameter, bound = body.value(x.dtype, x.shape), body.value(x.dtype, ())
    parameter.tolerance, parameter.wobbles = x.tolerance, x.wobbles
    body.pool.append(parameter)
    bounded = b.opset >= 11 and b.chance(0.4)
    leaky = body.op("LeakyRelu", [body.op("Clip", [parameter, bound]) if bounded else parameter])
    body.nodes[-1].attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    results = _own(body, [grow(body), leaky][: b.randint(1, 2)])

    name, defaulted = f"Function{len(b.draft.functions)}", b.draft.ir_version >= 9 and b.chance(0.5)
    b.draft.functions.append(
        helper.make_function(
            FUNCTION_DOMAIN,
            name,
            [parameter.name, bound.name][: 1 + bounded],
            [value.name for value in results],
            body.nodes,
            [helper.make_opsetid("", b.opset), helper.make_opsetid(FUNCTION_DOMAIN, 1)],
            attributes=[] if defaulted else ["slope"],
            attribute_protos=[helper.make_attribute("slope", 0.25)] if defaulted else [],
        )
    )
    outputs = [x]
    for _ in range(b.choice([0, 1, 1, 1, 2, 2])):
        outputs = [b.value(value.dtype, value.shape) for value in results]
        for output, value in zip(outputs, results, strict=True):
            output.tolerance, output.wobbles = value.tolerance, value.wobbles
        inputs = [x, b.constant(-0.5, x.dtype)] if bounded and b.chance(0.6) else [x]
        b.append(
            name, inputs, outputs, {"slope": b.choice([0.5, 2.0])} if b.chance(0.6) else {}
        ).domain = FUNCTION_DOMAIN
    return outputs[0]
