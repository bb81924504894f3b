"""Motifs: small random pieces of graph, each aimed at a rewrite and at the near misses where it must not fire.

A motif takes a `Builder`, reads values from its pool and returns the value that it computed. It need not check
opsets or types: the builder raises `Unfit`, and the motif is taken back.
"""

from . import assorted, chains, cleanup, control, patterns, sequences, shapes, transposes, weights
from .registry import grow

__all__ = [
    "assorted",
    "chains",
    "cleanup",
    "control",
    "grow",
    "patterns",
    "sequences",
    "shapes",
    "transposes",
    "weights",
]
