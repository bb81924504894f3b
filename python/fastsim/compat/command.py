"""onnxsim's command line, for the arguments that our own parser leaves over."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence

from fastsim import arguments
from fastsim import request as read
from fastsim.compat import like_onnxsim
from fastsim.compat.common import SEE_DOCS
from fastsim.errors import OptionError
from fastsim.request import Request

# Flags of onnxsim and onnxslim that we do not take, and what to do about them.
ADVICE: Mapping[str, str] = {
    "--dtype": "fastsim never changes a model's types",
    "--enable-fuse-bn": "leave it out, as that is the default",
    "--enable-optimization": "leave it out, as that is the default",
    "--inline-functions": "leave it out, as that is the default",
    "--input-data-path": "use --check-inputs FILE.npz",
    "--input-shapes": "use --input-shape",
    "--inspect": "leave out OUT to get only the report",
    "--model-check": "use --check",
    "--model-check-inputs": "use --check-inputs FILE.npz",
    "--no-shape-infer": "leave it out, as a node whose shapes conflict is only passed over",
    "--size-threshold": "use --max-growth",
    "--skip-fusion-patterns": "use --skip with names from --list-rules",
    "--skip-optimizations": "use --skip with names from --list-rules",
    "--skip-optimizer": "use --skip with names from --list-rules",
    "--skip-shape-inference": "leave it out, as a node whose shapes conflict is only passed over",
}


def parse(argv: Sequence[str] | None) -> tuple[argparse.Namespace, Request]:
    """Read the whole command line again, with onnxsim's forms beside ours."""
    parser = _parser()
    options, unknown = parser.parse_known_intermixed_args(argv)
    if unknown:
        word = next((word.partition("=")[0] for word in unknown if word.startswith("-")), unknown[0])
        advice = ADVICE.get(word.replace("_", "-"), f"see --help; from onnxsim and onnxslim, {SEE_DOCS}")
        raise OptionError(f"unknown argument {word}: {advice}")
    return options, _translate(options, arguments.to_request(options))


def _parser() -> argparse.ArgumentParser:
    parser = arguments.parser()
    parser.add_argument("check_n", nargs="?", default="0")
    for name in ("--overwrite-input-shape", "--test-input-shape", "--unused-output"):
        parser.add_argument(name, nargs="+", action="extend", default=[])
    for name in ("--skip-fuse-bn", "--skip-constant-folding", "--save-as-external-data", "--mutable-initializer"):
        parser.add_argument(name, action="store_true")
    # These ask for what always happens.
    parser.add_argument("--dynamic-input-shape", "--include-subgraph", action="store_true")
    parser.add_argument("--skip-optimization", nargs="*")
    parser.add_argument("--no-large-tensor", nargs="?", const="1KB")
    parser.add_argument("--custom-lib")
    parser.add_argument("--target-opset")
    return parser


def _translate(options: argparse.Namespace, ours: Request) -> Request:
    if not options.check_n.isdecimal():
        raise OptionError(f"after IN and OUT there can be only a number of check runs, not {options.check_n!r}")
    _ensure_said_once(options)
    skip = like_onnxsim.skipped_rules(
        all_optimizers=options.skip_optimization == [],
        optimizers=options.skip_optimization,
        batch_norm=options.skip_fuse_bn,
        folding=options.skip_constant_folding,
    )
    overwritten = like_onnxsim.overwritten(map(arguments.named_shape, options.overwrite_input_shape))
    test_shapes = [arguments.named_shape(argument) for argument in options.test_input_shape]
    return ours._replace(
        input_shapes=overwritten or ours.input_shapes,
        overwrite_fixed_dims=bool(overwritten),
        dropped_outputs=read.names(options.unused_output),
        initializer_inputs="keep" if options.mutable_initializer else ours.initializer_inputs,
        opset=like_onnxsim.target_opset(options.target_opset or ours.opset),
        skip=read.words([*ours.skip, *skip]),
        max_growth=read.growth(options.no_large_tensor or options.max_growth),
        weights="external" if options.save_as_external_data else ours.weights,
        check=like_onnxsim.checking(ours.check, options.check_n, test_shapes),
        custom_libraries=like_onnxsim.libraries(options.custom_lib),
    )


def _ensure_said_once(options: argparse.Namespace) -> None:
    for theirs, ours in (
        ("--overwrite-input-shape", "--input-shape"),
        ("--mutable-initializer", "--initializer-inputs"),
        ("--target-opset", "--opset"),
        ("--no-large-tensor", "--max-growth"),
        ("--save-as-external-data", "--weights"),
    ):
        values = [getattr(options, flag[2:].replace("-", "_")) for flag in (theirs, ours)]
        if all(value and value != "auto" for value in values):
            raise OptionError(f"{theirs} and {ours} set the same thing: give only one")
