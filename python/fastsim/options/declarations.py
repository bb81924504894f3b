"""Every option, once. Its keyword, its flag and the help for both come from here.

The core gets an option if its own `Options` has a field of that name.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypedDict, get_args

from fastsim import _core
from fastsim.options import own_rules, values
from fastsim.options import readers as read
from fastsim.options.option import Option
from fastsim.options.readers import Names, Path, Shape

Weights = Literal["auto", "inline", "external"]
InitializerInputs = Literal["auto", "constants", "keep"]
Quantize = Literal["int4", "int8"]

INTERFACE = "inputs and outputs"
REWRITING = "rewriting"
NARROWING = "narrower types, which change the results"
SAVING = "saving"
CHECKING = "checking"
REPORTING = "reporting"
_TARGET_ALIASES = {"ort": "onnxruntime", "ov": "openvino", "tflite": "litert", "trt": "tensorrt"}
_TARGET_ALIASES |= {name: f"onnxruntime-{name}" for name in ("cuda", "genai", "webgpu")}


class Options(TypedDict, total=False):
    """The keywords of `fastsim.simplify`."""

    input_shapes: Annotated[
        Mapping[str, Shape] | Shape | None,
        Option(
            INTERFACE,
            "pin inputs",
            read.input_shapes,
            "NAME:SHAPE...",
            example="data:1,3,224,224",
            flag="--input-shape",
            parse=read.named_shapes,
        ),
    ]
    dims: Annotated[
        Mapping[str, int] | None,
        Option(INTERFACE, "pin dims in all inputs", read.dims, "NAME=SIZE...", example="batch_size=1", flag="--dim"),
    ]
    input_values: Annotated[
        Mapping[str, Any] | None,
        Option(
            INTERFACE, "make inputs constants", values.read, "NAME=VALUE...", example="sr=16000", flag="--input-value"
        ),
    ]
    distinct_dims: Annotated[
        bool, Option(INTERFACE, "whether dims of one name may differ (they may by default)", default=True)
    ]
    nonempty_dims: Annotated[bool, Option(INTERFACE, "assume that no dim of an input is 0")]
    inputs: Annotated[Names, Option(INTERFACE, "make these tensors the inputs", read.names, "NAME...")]
    outputs: Annotated[Names, Option(INTERFACE, "make these tensors the outputs", read.names, "NAME...")]
    last_token: Annotated[bool, Option(INTERFACE, "compute a language model's logits for the last token only")]
    initializer_inputs: Annotated[
        InitializerInputs,
        Option(
            INTERFACE,
            "what inputs with defaults are: constants, inputs to keep, or auto",
            read.one_of(*get_args(InitializerInputs)),
            "MODE",
            default="auto",
        ),
    ]

    target: Annotated[
        str | None,
        Option(
            REWRITING,
            f"write what this runtime takes and runs best: {', '.join(_core.targets())}",
            read.one_of(*_core.targets(), **_TARGET_ALIASES),
            "RUNTIME",
        ),
    ]
    without: Annotated[Names, Option(REWRITING, "write these operators out in others, or fail", read.words, "OP...")]
    exact: Annotated[bool, Option(REWRITING, "turn off the rules that round")]
    opset: Annotated[int | None, Option(REWRITING, "convert the model to this opset", read.integer, "N")]
    rules: Annotated[
        Path | Any | Iterable[Path | Any] | None,
        Option(
            REWRITING,
            "also apply your own rules: ONNX functions NAME_from and NAME_to, as text",
            own_rules.read,
            "FILE",
            parse=own_rules.read_files,
            repeats=True,
        ),
    ]
    skip: Annotated[Names, Option(REWRITING, "turn these rules off", read.words, "RULE...")]
    keep: Annotated[Names, Option(REWRITING, "leave these operators unfolded and unfused", read.words, "OP...")]
    max_growth: Annotated[
        int | str | None,
        Option(REWRITING, "how much folding may add: 64MB or 10% (default 2% and 16 KB)", read.growth, "SIZE"),
    ]
    fold_quantize: Annotated[bool, Option(REWRITING, "also fold the QuantizeLinear of a weight")]

    dtype: Annotated[
        str | Any | None,
        Option(NARROWING, "float16 or float32, for weights and arithmetic", read.dtype("float16", "float32"), "TYPE"),
    ]
    io_types: Annotated[
        Mapping[Any, Any] | str | Iterable[str] | None,
        Option(NARROWING, "retype inputs and outputs", read.type_pairs, "FROM=TO...", example="int64=int32"),
    ]
    quantize: Annotated[
        Quantize | None, Option(NARROWING, "store weights as int4 or int8", read.dtype(*get_args(Quantize)), "TYPE")
    ]
    block_size: Annotated[
        int, Option(NARROWING, "how many quantized weights share a scale (default 32)", read.count, "N", default=32)
    ]
    max_size: Annotated[
        int | str | None,
        Option(NARROWING, "choose bits and blocks for the least drift within a size such as 80MB", read.size, "SIZE"),
    ]
    quantize_cache: Annotated[bool, Option(NARROWING, "give onnxruntime-genai a KV cache of 8 bits")]
    calibrate: Annotated[
        bool | Path | Mapping[str, Any] | None,
        Option(NARROWING, "measure first, on these inputs or on generated ones", read.samples, "[FILE.npz]"),
    ]
    keep_layers: Annotated[
        Names, Option(NARROWING, "spare these nodes or weights; * matches any text", read.names, "NAME...")
    ]

    weights: Annotated[
        Weights,
        Option(
            SAVING,
            "inline, external, or auto for the input's layout",
            read.one_of(*get_args(Weights)),
            "MODE",
            default="auto",
        ),
    ]
    reuse_weights: Annotated[bool, Option(SAVING, "write only a graph that points at the input's data files")]

    check: Annotated[bool, Option(CHECKING, "run the input and the result in onnxruntime, and compare")]
    check_inputs: Annotated[
        Path | Mapping[str, Any] | None, Option(CHECKING, "check with these inputs", read.arrays, "FILE.npz")
    ]
    check_rtol: Annotated[float | None, Option(CHECKING, "check with this relative tolerance", read.tolerance, "X")]
    check_atol: Annotated[float | None, Option(CHECKING, "check with this absolute tolerance", read.tolerance, "X")]

    explain: Annotated[Names, Option(REPORTING, "say why these operators stay", read.words, "OP...")]
    forbid: Annotated[Names, Option(REPORTING, "fail if any of these operators stays", read.words, "OP...")]
    html: Annotated[Path | None, Option(REPORTING, "write a page that shows the change", read.path, "FILE")]


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()}
