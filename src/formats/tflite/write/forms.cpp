#include "formats/tflite/write/forms.h"

#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

using enum IntegerForm::Kind;

struct IntegerRow {
  const char* name;
  IntegerForm::Kind kind;
  uint8_t byte_version, word_version;  // For 8 and for 16 bits; 0 if there is no such kernel.
};

constexpr IntegerRow kIntegerRows[] = {
    {"CONV_2D", product, 3, 4},
    {"DEPTHWISE_CONV_2D", product, 3, 5},
    {"FULLY_CONNECTED", product, 4, 7},
    {"ADD", own_code, 2, 3},
    {"LEAKY_RELU", own_code, 1, 2},
    {"LOGISTIC", own_code, 2, 3},
    {"MEAN", own_code, 2, 3},
    {"MUL", own_code, 3, 4},
    {"PRELU", own_code, 1, 0},
    {"SUB", own_code, 2, 5},
    {"TANH", own_code, 2, 3},
    {"AVERAGE_POOL_2D", same_code, 2, 3},
    {"BATCH_TO_SPACE_ND", same_code, 2, 4},
    {"BROADCAST_TO", same_code, 3, 3},
    {"CONCATENATION", same_code, 2, 3},
    {"DEPTH_TO_SPACE", same_code, 2, 0},
    {"EXPAND_DIMS", same_code, 1, 1},
    {"GATHER", same_code, 2, 4},
    {"MAXIMUM", same_code, 2, 4},
    {"MAX_POOL_2D", same_code, 2, 3},
    {"MINIMUM", same_code, 2, 4},
    {"MIRROR_PAD", same_code, 2, 3},
    {"PACK", same_code, 2, 3},
    {"PAD", same_code, 2, 3},
    {"REDUCE_MAX", same_code, 2, 3},
    {"REDUCE_MIN", same_code, 2, 3},
    {"RELU", same_code, 2, 3},
    {"RELU6", same_code, 2, 3},
    {"RELU_N1_TO_1", same_code, 1, 0},
    {"RESHAPE", same_code, 1, 1},
    {"RESIZE_BILINEAR", same_code, 2, 4},
    {"RESIZE_NEAREST_NEIGHBOR", same_code, 2, 4},
    {"REVERSE_V2", same_code, 3, 1},
    {"SLICE", same_code, 2, 4},
    {"SPACE_TO_BATCH_ND", same_code, 2, 4},
    {"SPACE_TO_DEPTH", same_code, 2, 0},
    {"SPLIT", same_code, 2, 4},
    {"SPLIT_V", same_code, 2, 1},
    {"SQUEEZE", same_code, 1, 1},
    {"STRIDED_SLICE", same_code, 2, 2},
    {"TILE", same_code, 3, 0},
    {"TRANSPOSE", same_code, 2, 5},
    {"UNPACK", same_code, 2, 4},
    {"SHAPE", shape_only, 1, 1},
};

struct WeightRow {
  static constexpr int8_t kNoAxis = INT8_MIN, kAll = INT8_MAX;

  const char* name;
  int8_t row_axis, inner_axis;
  // The operands from 1 to this one. In a recurrent layer the matrices among them are the weights.
  int8_t last = 1;
};

constexpr WeightRow kWeightRows[] = {
    {"CONV_2D", 0, 3},
    {"DEPTHWISE_CONV_2D", 3, WeightRow::kNoAxis},
    {"CONV_3D", 4, 3},
    {"TRANSPOSE_CONV", 0, 3},
    {"CONV_3D_TRANSPOSE", 3, 4},
    {"Convolution2DTransposeBias", 0, 3},
    {"FULLY_CONNECTED", 0, 1},
    {"EMBEDDING_LOOKUP", 0, 1},
    {"RNN", 0, 1, 2},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", 0, 1, 2},
    {"BIDIRECTIONAL_SEQUENCE_RNN", 0, 1, WeightRow::kAll},
    {"LSTM", 0, 1, WeightRow::kAll},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", 0, 1, WeightRow::kAll},
    {"BIDIRECTIONAL_SEQUENCE_LSTM", 0, 1, WeightRow::kAll},
    {"SVDF", 0, 1, 2},
    {"GRU", 0, 1, 3},
};

// Not all of LiteRT's integer kernels that compute take more axes.
constexpr size_t kMostAxes = 4;

template <class Row, size_t kSize>
const Row* row_of(const Row (&rows)[kSize], const NodeDef& node) {
  for (const Row& row : rows) {
    if (node.op != nullptr && node.problem.empty() && node.type == row.name) return &row;
  }
  return nullptr;
}

bool has_options(const NodeDef& node, const OptionsTable& options) {
  return node.op != nullptr && node.op->options == &options;
}

bool is_shuffled(const NodeDef& node) {
  return has_options(node, kFullyConnectedOptions) &&
         node.options[kFullyConnectedOptions.weights_format] != WeightsFormat::plain;
}

bool takes_blocks(const SubgraphDef& graph, const NodeDef& node) {
  constexpr int64_t kFewestRows = 4;  // Without XNNPACK, LiteRT refuses a layer with fewer.
  if (node.inputs.size() < 2 || node.inputs[1] < 0) return false;
  const Shape& shape = graph.tensors[node.inputs[1]].type.shape;
  return shape.size() == 2 && shape[0] >= kFewestRows &&
         (is_builtin(node, builtin::fully_connected) ||
          is_builtin(node, builtin::embedding_lookup));
}

// Integer kernels can only clamp, and CONCATENATION not even that.
bool can_fuse_activation(const NodeDef& node) {
  if (has_options(node, kConcatenationOptions))
    return node.options[kConcatenationOptions.activation] == FusedActivation::none;
  for (const Option<FusedActivation> option :
       {kConv2DOptions.activation, kDepthwiseConv2DOptions.activation, kPool2DOptions.activation,
        kFullyConnectedOptions.activation, kAddOptions.activation, kSubOptions.activation,
        kMulOptions.activation}) {
    if (node.op->options != nullptr && node.op->options->tag == option.tag)
      return node.options[option] <= FusedActivation::relu6;
  }
  return true;
}

std::optional<Code> prescribed_result(const NodeDef& node, int bits) {
  const bool is_logistic = is_builtin(node, builtin::logistic);
  if (!is_logistic && !is_builtin(node, builtin::tanh)) return {};
  if (bits == 16) return Code{DType::i16, 1.0F / 32768, 0};
  return is_logistic ? Code{DType::i8, 1.0F / 256, -128} : Code{DType::i8, 1.0F / 128, 0};
}

}  // namespace

bool is_builtin(const NodeDef& node, int code) {
  return node.op != nullptr && node.op->code == code;
}

std::vector<WeightUse> weight_uses(const SubgraphDef& graph, const NodeDef& node) {
  std::vector<WeightUse> uses;
  // DEQUANTIZE gives only float32.
  const auto add = [&](const WeightUse& use) {
    const int64_t input = use.operand < std::ssize(node.inputs) ? node.inputs[use.operand] : -1;
    if (input >= 0 && graph.tensors[input].type.dtype == DType::f32) uses.push_back(use);
  };
  if (node.outputs.empty() || is_shuffled(node)) return uses;
  if (has_options(node, kBatchMatMulOptions)) {
    add(node.options[kBatchMatMulOptions.adj_x] ? WeightUse{0, -1, -2} : WeightUse{0, -2, -1});
    add(node.options[kBatchMatMulOptions.adj_y] ? WeightUse{1, -2, -1} : WeightUse{1, -1, -2});
  } else if (has_options(node, kGatherOptions)) {
    if (node.options[kGatherOptions.axis] == 0 && node.options[kGatherOptions.batch_dims] == 0)
      add({0, 0, 1, false, true});
  } else if (const WeightRow* row = row_of(kWeightRows, node)) {
    WeightUse use{1, row->row_axis};
    if (row->inner_axis != WeightRow::kNoAxis) use.inner_axis = row->inner_axis;
    use.is_table = is_builtin(node, builtin::embedding_lookup);
    use.takes_blocks = takes_blocks(graph, node);
    for (; use.operand <= row->last; ++use.operand) add(use);
  }
  return uses;
}

IntegerForm integer_form(const NodeDef& node, const Listing& listing, int64_t position, int bits) {
  const Listing::Node& listed = listing.nodes[position];
  const IntegerRow* row = row_of(kIntegerRows, node);
  if (row == nullptr || (bits == 8 ? row->byte_version : row->word_version) == 0 ||
      !listed.is_pure || is_shuffled(node) || !can_fuse_activation(node))
    return {};
  if (row->kind == shape_only) return {shape_only};
  IntegerForm form{.kind = row->kind, .result = prescribed_result(node, bits)};
  for (size_t i = 0; i < listed.inputs.size(); ++i) {
    if (listed.inputs[i] < 0) continue;
    const Listing::Tensor& tensor = listing.tensors[listed.inputs[i]];
    const Type* type = tensor.constant ? &tensor.constant.type()
                       : tensor.type   ? &*tensor.type
                                       : nullptr;
    if (type == nullptr || !is_float(type->dtype)) continue;
    if (type->dtype != DType::f32 || (row->kind == own_code && type->shape.size() > kMostAxes))
      return {};
    const bool is_constant = static_cast<bool>(tensor.constant);
    if (row->kind == own_code) {
      form.codes_constants |= is_constant;
    } else if (is_constant != (row->kind == product && i > 0)) {
      return {};
    }
  }
  return form;
}

int version_for(const NodeDef& node, DType activations, DType weights) {
  constexpr int kConvNibbles = 7, kLayerNibbles = 10, kLayerNibblesByWords = 13;
  const bool has_words = activations == DType::i16;
  if (weights == DType::i4) {
    if (!is_builtin(node, builtin::fully_connected)) return kConvNibbles;
    return has_words ? kLayerNibblesByWords : kLayerNibbles;
  }
  const IntegerRow* row = row_of(kIntegerRows, node);
  return row == nullptr ? 1 : has_words ? row->word_version : row->byte_version;
}

}  // namespace rabbet::tflite
