"""The command line, as a request."""

from __future__ import annotations

import argparse
import re

from fastsim import _core
from fastsim import request as read
from fastsim.errors import OptionError
from fastsim.request import CheckRequest, Request, Shape


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="fastsim",
        usage="fastsim IN [OUT] [options]",
        description="Simplify an ONNX model. Without OUT, only report what would change.",
        epilog="Exit status: 0 done, 1 refused or failed, 2 usage, 3 check failed. "
        "onnxsim's common arguments work too: see docs/migrating.md.",
        allow_abbrev=False,
        # A stated width spares importing `shutil` to measure the terminal.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32, width=110),
    )
    result.add_argument("input", nargs="?", metavar="IN", help=argparse.SUPPRESS)
    result.add_argument("output", nargs="?", metavar="OUT", help=argparse.SUPPRESS)
    result.add_argument("--version", action="version", version=f"fastsim {_core.VERSION}", help="show the version")
    result.add_argument("--list-rules", action="store_true", help="list the rules")

    def flag(name: str, text: str) -> None:
        group.add_argument(name, action="store_true", help=text)

    def several(name: str, metavar: str, text: str) -> None:
        group.add_argument(name, nargs="+", action="extend", default=[], metavar=metavar, help=text)

    group = result.add_argument_group("inputs and outputs")
    several("--input-shape", "NAME:SHAPE", "pin an input, as in data:1,3,224,224")
    several("--dim", "NAME=SIZE", "pin a dim in all inputs, as in batch_size=1")
    flag("--distinct-dims", "do not assume that dims of one name are equal")
    flag("--nonempty-dims", "assume that no dim of an input is 0")
    several("--outputs", "NAME", "cut the model at these tensors")
    group.add_argument(
        "--initializer-inputs", choices=read.INITIALIZER_INPUTS, default="auto", help="how to read inputs with defaults"
    )

    group = result.add_argument_group("rewriting")
    flag("--exact", "turn off the rules that round")
    group.add_argument("--opset", type=int, metavar="N", help="raise the opset first")
    several("--skip", "RULE", "turn these rules off")
    several("--keep", "OP", "leave these operators unfolded and unfused")
    group.add_argument(
        "--max-growth", metavar="SIZE", help="how much folding may add, as in 64MB or 10%% (default 2%%)"
    )

    group = result.add_argument_group("saving")
    group.add_argument("--weights", choices=read.WEIGHTS, default="auto", help="where they go (auto: as in IN)")
    flag("--reuse-weights", "write only a graph that points at IN's data files")

    group = result.add_argument_group("checking")
    flag("--check", "run IN and the result in onnxruntime, and compare")
    group.add_argument("--check-inputs", metavar="FILE.npz", help="check with these inputs")
    group.add_argument("--check-rtol", type=float, metavar="X", help="relative tolerance")
    group.add_argument("--check-atol", type=float, metavar="X", help="absolute tolerance")

    group = result.add_argument_group("reporting")
    several("--explain", "OP", "say why these operators stay")
    several("--forbid", "OP", "fail if any of these operators stays")
    group.add_argument("--json", metavar="FILE", help="write the report as JSON (- for standard output)")
    group.add_argument("-q", "--quiet", action="store_true", help="print only errors")
    group.add_argument("-v", "--verbose", action="count", default=0, help="print more, up to -vvv")
    return result


def named_shape(argument: str) -> tuple[str, Shape]:
    """`NAME:SHAPE`, where the name may hold colons, or be left out."""
    name, _, sizes = argument.rpartition(":")
    return read.text(name), read.shape(sizes)


def _bindings(argument: str) -> list[tuple[str, str]]:
    """`NAME=SIZE`, or several with commas between them."""
    # A name may hold commas too, as in `Max(1, n)`.
    bindings = re.sub(r"(=\s*\d+)\s*,", r"\1\n", argument).splitlines()
    pairs = [binding.rpartition("=") for binding in bindings if binding.strip()]
    if not pairs or not all(name.strip() for name, _, _ in pairs):
        raise OptionError(f"--dim takes NAME=SIZE, not {argument!r}")
    return [(name.strip(), size) for name, _, size in pairs]


def to_request(arguments: argparse.Namespace) -> Request:
    checking = CheckRequest(inputs=arguments.check_inputs, rtol=arguments.check_rtol, atol=arguments.check_atol)
    return Request(
        input_shapes=[named_shape(argument) for argument in arguments.input_shape],
        dims=read.dims(binding for argument in arguments.dim for binding in _bindings(argument)),
        distinct_dims=arguments.distinct_dims,
        nonempty_dims=arguments.nonempty_dims,
        outputs=read.names(arguments.outputs),
        initializer_inputs=arguments.initializer_inputs,
        exact=arguments.exact,
        opset=None if arguments.opset is None else read.integer(arguments.opset, "the opset"),
        skip=read.words(arguments.skip),
        keep=read.words(arguments.keep),
        max_growth=read.growth(arguments.max_growth),
        explain=read.words(arguments.explain),
        forbid=read.words(arguments.forbid),
        weights=arguments.weights,
        reuse_weights=arguments.reuse_weights,
        check=checking if arguments.check or checking != CheckRequest() else None,
    )
