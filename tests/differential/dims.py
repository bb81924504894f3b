"""The generator's idea of a dim: the size that it has in each of the feeds.

The feeds are chosen before the graph, so no symbolic algebra is needed to keep a graph valid, and none of the
simplifier's reasoning is repeated here. A dim is an `int` where the feeds agree, whether or not that can be proved.
"""

import operator

FEEDS = TYPICAL, NON_FINITE, ONES, EMPTY = range(4)


def _lifted(function):
    return lambda a, b: each(function, a, b)


class Varying(tuple):
    """One number for each feed."""

    __add__ = __radd__ = _lifted(operator.add)
    __mul__ = __rmul__ = _lifted(operator.mul)
    __sub__ = _lifted(operator.sub)
    __rsub__ = _lifted(lambda a, b: b - a)
    __floordiv__ = _lifted(operator.floordiv)


def sizes(dim):
    return dim if isinstance(dim, Varying) else (dim,) * len(FEEDS)


def per_feed(numbers):
    numbers = tuple(numbers)
    return numbers[0] if len(set(numbers)) == 1 else Varying(numbers)


def each(function, *dims):
    """Applies a function of plain numbers feed by feed."""
    if Varying not in map(type, dims):
        return function(*dims)
    return per_feed(map(function, *map(sizes, dims)))


def at_least(dim, bound):
    return each(operator.ge, dim, bound)


def is_fixed(*dims):
    return Varying not in map(type, dims)


def concrete(shape, feed):
    return tuple(dim[feed] if isinstance(dim, Varying) else dim for dim in shape)


def broadcast(a, b):
    """The shape to which two shapes broadcast, or None if they do not in some feed."""
    rank = max(len(a), len(b))
    pairs = zip((1,) * (rank - len(a)) + tuple(a), (1,) * (rank - len(b)) + tuple(b), strict=True)
    shape = tuple(each(lambda m, n: n if m == 1 else m if n in (1, m) else None, *pair) for pair in pairs)
    return None if any(None in sizes(dim) for dim in shape) else shape


def replaced(shape, axis, *dims):
    """The shape with any number of dims, none included, in the place of one axis."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])
