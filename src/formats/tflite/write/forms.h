// What LiteRT can do with integers, operator by operator.
#pragma once

#include "formats/tflite/model.h"
#include "formats/writer.h"

namespace rabbet::tflite {

std::vector<WeightUse> weight_uses(const SubgraphDef& graph, const NodeDef& node);
IntegerForm integer_form(const NodeDef& node, const Listing& listing, int64_t position, int bits);
// The version of the operator that takes activations of that type.
int version_for(const NodeDef& node, DType activations, DType weights);

// Codes in the schema's BuiltinOperator.
namespace builtin {
enum {
  add = 0,
  conv_2d = 3,
  depthwise_conv_2d = 4,
  dequantize = 6,
  embedding_lookup = 7,
  fully_connected = 9,
  logistic = 14,
  mul = 18,
  tanh = 28,
  gather = 36,
  sub = 41,
  cast = 53,
  quantize = 114
};
}

bool is_builtin(const NodeDef& node, int code);

}  // namespace rabbet::tflite
