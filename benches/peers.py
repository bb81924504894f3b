"""Run another simplifier or converter, file to file, in the way that costs it least: `python peers.py NAME IN OUT`."""

import os
import sys


def with_onnxsim(source: str, target: str) -> None:
    import onnxsim

    # Without the two fusions that write operators of other domains, which makes the node counts comparable.
    onnxsim.simplify(source, output_path=target, skipped_optimizers=["fuse_attention", "fuse_gqa"])


def with_onnxslim(source: str, target: str) -> None:
    import onnxslim

    onnxslim.slim(source, target)


def with_onnxscript(source: str, target: str) -> None:
    import onnx_ir
    from onnxscript import optimizer

    # onnx_ir leaves external weights on disk until they are needed.
    model = onnx_ir.load(source)
    tensors = [value.const_value for value in model.graph.initializers.values()]
    is_external = any(isinstance(tensor, onnx_ir.ExternalTensor) for tensor in tensors)
    optimizer.optimize(model)
    onnx_ir.save(model, target, external_data=os.path.basename(target) + ".data" if is_external else None)


def to_int4(source: str, target: str) -> None:
    from onnxruntime.quantization import matmul_nbits_quantizer

    settings = {"bits": 4, "block_size": 32, "is_symmetric": False, "accuracy_level": 4}
    tool = matmul_nbits_quantizer.MatMulNBitsQuantizer(source, **settings)
    tool.process()
    tool.model.save_model_to_file(target, use_external_data_format=True)


def to_float16(source: str, target: str) -> None:
    import onnx
    from onnxruntime.transformers import float16

    converted = float16.convert_float_to_float16(onnx.load(source), disable_shape_infer=True)
    onnx.save(converted, target, save_as_external_data=True)


CONVERTERS = {"ort-float16": to_float16, "ort-int4": to_int4}
PEERS = {"onnxsim": with_onnxsim, "onnxslim": with_onnxslim, "onnxscript": with_onnxscript}

if __name__ == "__main__":
    (PEERS | CONVERTERS)[sys.argv[1]](sys.argv[2], sys.argv[3])
