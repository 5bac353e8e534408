"""ONNX Runtime's tools. Each takes the path of a model, that of its result, and sample inputs."""

from functools import partial

import onnx


def dynamic(source, target, feeds, **options):
    from onnxruntime.quantization import quantize_dynamic

    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT, "EnableSubgraph": True}
    quantize_dynamic(source, target, extra_options=extra, **options)


def static(source, target, feeds, form="QDQ", **options):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    # Without VNNI, ONNX Runtime's sums of full-range bytes saturate.
    options |= {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(
        source, target, Reader(), quantization.QuantFormat[form], **options
    )


def four_bits(source, target, feeds, method="DefaultWeightOnlyQuantConfig", **options):
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    config = getattr(nbits, method)(block_size=32, **options)
    quantizer = nbits.MatMulNBitsQuantizer(onnx.load(source), algo_config=config)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def table_bits(source, target, feeds):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def transformer(source, target, feeds, kind="bert"):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), kind, opt_level=0).save_model_to_file(str(target))


def optimized(source, target, feeds):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.optimized_model_filepath = str(target)
    options.log_severity_level = 3
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


TOOLS = {
    "dynamic": partial(dynamic, reduce_range=True),
    "dynamic_channels": partial(dynamic, reduce_range=True, per_channel=True),
    "qdq": static,
    "qoperator": partial(static, form="QOperator"),
    "int4": four_bits,
    "hqq": partial(four_bits, method="HQQWeightOnlyQuantConfig"),
    "nf4": table_bits,
    "transformer": transformer,
    "optimized": optimized,
}


def apply(recipe, source, feeds, folder):
    """The path of the model after the tools of a recipe, such as "qdq+optimized"."""
    for step, name in enumerate(recipe.split("+")):
        target = folder / f"{step}.onnx"
        TOOLS[name](source, target, feeds)
        source = target
    return source
