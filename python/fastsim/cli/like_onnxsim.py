"""onnxsim's command line, for the arguments that our own parser leaves over."""

import argparse
from collections.abc import Mapping, Sequence

from fastsim.cli import arguments
from fastsim.compat import like_onnxsim
from fastsim.compat.common import SEE_DOCS
from fastsim.errors import OptionError
from fastsim.options import Request
from fastsim.options import readers as read

# Flags of onnxsim and onnxslim that we do not take, and what to do about them.
ADVICE: Mapping[str, str] = {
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
    # These are taken with onnxsim's defaults alone.
    for name in ("external_data_threshold", "input_fill"):
        parser.add_argument(f"--{name.replace('_', '-')}", choices=like_onnxsim.HARMLESS[name])
    parser.add_argument("--custom-lib")
    parser.add_argument("--target-opset")
    return parser


def _translate(options: argparse.Namespace, ours: Request) -> Request:
    if not options.check_n.isdecimal():
        raise OptionError(f"after IN and OUT there can be only a number of check runs, not {options.check_n!r}")
    _ensure_said_once(options, ours)
    skip = like_onnxsim.skipped_rules(
        all_optimizers=options.skip_optimization == [],
        optimizers=options.skip_optimization,
        batch_norm=options.skip_fuse_bn,
        folding=options.skip_constant_folding,
    )
    overwritten = like_onnxsim.overwritten(read.named_shapes(options.overwrite_input_shape))
    return ours.replace(
        input_shapes=overwritten or ours.input_shapes,
        overwrite_fixed_dims=bool(overwritten),
        dropped_outputs=read.names(options.unused_output),
        initializer_inputs="keep" if options.mutable_initializer else ours.initializer_inputs,
        opset=like_onnxsim.target_opset(options.target_opset or ours.opset),
        skip=read.words([*ours.skip, *skip]),
        max_growth=read.growth(options.no_large_tensor or options.max_growth),
        weights="external" if options.save_as_external_data else ours.weights,
        custom_libraries=like_onnxsim.libraries(options.custom_lib),
        **like_onnxsim.checking(options.check_n, read.named_shapes(options.test_input_shape)),
    )


def _ensure_said_once(options: argparse.Namespace, request: Request) -> None:
    for theirs, ours in (
        ("--overwrite-input-shape", "input_shapes"),
        ("--mutable-initializer", "initializer_inputs"),
        ("--target-opset", "opset"),
        ("--no-large-tensor", "max_growth"),
        ("--save-as-external-data", "weights"),
    ):
        values = [getattr(options, name) for name in (theirs[2:].replace("-", "_"), ours)]
        if all(value and value != "auto" for value in values):
            raise OptionError(f"{theirs} and {request.spell(ours)} set the same thing: give only one")
