// Products with weights, however those are stored.
#pragma once

#include "formats/tflite/call.h"

namespace rabbet::tflite {

// Real weights, in the float type of `x`.
Value weights_for(Value x, const StoredValue& w);
// Dynamic range: the weights are quantized, and the float input is quantized in each run. Not in
// training, since rounding has no gradient.
bool is_dynamic(const StoredValue& x, const StoredValue& w);
// int8, with a range of its own for each position on the other axes.
StoredValue quantize_now(Value x, const Dims& axes, bool asymmetric);
// x[...,K] times w[...,K,N]. The flags matter for dynamic range alone: x is quantized with a zero
// point, and with the slower rounding of LiteRT's recurrent layers.
Value product(const StoredValue& x, const StoredValue& w, bool asymmetric, bool recurrent = false);
// y plus operand `index`, if that is given. An integer bias counts in steps of the product of x and
// w, whatever scale the file gives it.
Value biased(const Call& call, size_t index, Value y, const StoredValue& x, const StoredValue& w);

}  // namespace rabbet::tflite
