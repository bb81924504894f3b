"""Motifs: small random pieces of graph, each aimed at a rewrite and at the near misses where it must not fire.

A motif takes a `Builder`, reads values from its pool and returns the value that it computed. It need not check
opsets or types: the builder raises `Unfit`, and the motif is taken back.
"""

import importlib
import pkgutil

from .registry import grow

__all__ = ["grow"]

# Importing a module registers its motifs. They come sorted, so a seed means the same graph on every machine.
for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{module.name}", __name__)
