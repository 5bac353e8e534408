// Products with weights, however those are stored.
#pragma once

#include "formats/tflite/call.h"

namespace rabbet::tflite {

// Real weights, in the float type of `x`.
Value weights_for(Value x, const Operand& w);
// Dynamic range: the weights are quantized, and the float input is quantized in each run.
bool is_dynamic(const Operand& x, const Operand& w);
// int8, with a range of its own for each position on the other axes.
Operand quantize_now(Value x, const Dims& axes, bool asymmetric);
// x[...,K] times w[...,K,N]. The flags matter for dynamic range alone: x is quantized with a zero
// point, and with the slower rounding of LiteRT's recurrent layers.
Value product(const Operand& x, const Operand& w, bool asymmetric, bool recurrent = false);

}  // namespace rabbet::tflite
