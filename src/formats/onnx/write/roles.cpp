#include "formats/onnx/write/roles.h"

#include <algorithm>

#include "formats/onnx/operators.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

// ONNX Runtime's operators have no namesakes among those that are looked for here.
std::string_view without_vendor(std::string_view type) {
  constexpr std::string_view kVendor = "com.microsoft.";
  return type.starts_with(kVendor) ? type.substr(kVendor.size()) : type;
}

bool pads_with_zeros(const SourceNode& node, const Constant& value) {
  const NodeAttributes attributes(node);
  if (attributes.real("value", 0) != 0) return false;
  if (node.inputs.size() <= 2 || node.inputs[2] == kNoSlot) return true;
  return value && to_reals(value.load()) == std::vector<double>{0};
}

// One value for all rows, or one for each.
bool is_like_vector(const Shape& shape) { return shape.empty() || count(shape) == shape.back(); }

}  // namespace

bool is_quantized_operator(std::string_view type) {
  return has_word(
             "QuantizeLinear DequantizeLinear DynamicQuantizeLinear DynamicQuantizeMatMul "
             "DynamicQuantizeLSTM ConvInteger MatMulInteger MatMulIntegerToFloat MatMulNBits "
             "MatMulBnb4 GatherBlockQuantized QGemm QAttention QMoE QEmbedLayerNormalization",
             without_vendor(type)) ||
         without_vendor(type).starts_with("QLinear");
}

bool is_pure(const SourceNode& node) {
  const bool may_train = node.type == "Dropout" && node.inputs.size() > 2;
  const auto is_graph = [](const Attribute& attribute) { return attribute.graph != nullptr; };
  return node.built_in && !may_train && std::ranges::none_of(node.attributes, is_graph) &&
         !node.type.starts_with("Random") &&
         !has_word("Bernoulli Multinomial ai.onnx.preview.training.Gradient", node.type);
}

std::vector<WeightUse> weight_uses(const SourceNode& node) {
  if (!node.built_in) return {};
  const NodeAttributes attributes(node);
  const auto is = [&](std::string_view types) {
    return has_word(types, without_vendor(node.type));
  };
  const auto blocks = [](int64_t operand, int64_t row, int64_t inner, bool is_table = false) {
    return WeightUse{operand, row, inner, true, is_table};
  };
  std::vector<WeightUse> uses;
  if (is("Conv FusedConv DeformConv")) {
    uses = {blocks(1, 0, 1)};
  } else if (is("NhwcConv")) {
    uses = {blocks(1, 0, -1)};
  } else if (is("ConvTranspose")) {
    uses = {{1, 1, 0}};
  } else if (is("MatMul Gemm FusedGemm FusedMatMul TransposeMatMul GemmFastGelu")) {
    if (attributes.flag("transBatchA") || attributes.flag("transBatchB")) return {};
    uses = {attributes.flag("transA") ? WeightUse{0, -1, -2} : WeightUse{0, -2, -1},
            attributes.flag("transB") ? blocks(1, -2, -1) : blocks(1, -1, -2)};
  } else if (is("LSTM GRU RNN")) {
    uses = {blocks(1, 1, 2), blocks(2, 1, 2)};
  } else if (is("Gather") && attributes.integer("axis", 0) == 0) {
    uses = {blocks(0, 0, 1, true)};
  } else if (is("EmbedLayerNormalization")) {
    uses = {blocks(2, 0, 1, true), blocks(3, 0, 1, true), blocks(4, 0, 1, true)};
  } else if (node.type == "com.microsoft.Attention") {
    uses = {blocks(1, 1, 0)};
  }
  std::erase_if(uses, [&](const WeightUse& use) {
    return use.operand >= std::ssize(node.inputs) || node.inputs[use.operand] == kNoSlot;
  });
  return uses;
}

bool is_plain_product(const SourceNode& node) {
  const NodeAttributes attributes(node);
  return has_word("MatMul Gemm", node.type) && !attributes.flag("transA") &&
         attributes.real("alpha", 1) == 1 && attributes.real("beta", 1) == 1;
}

IntegerForm integer_form_of(const ListingIndex& index, int64_t node) {
  using enum IntegerForm::Kind;
  const SourceNode& source = *index.nodes[node].source;
  const Dims& inputs = index.listing.nodes[node].inputs;
  if (!source.built_in || inputs.empty() || inputs[0] < 0) return {};
  const auto is = [&](std::string_view types) { return has_word(types, source.type); };
  const auto constant = [&](size_t input) {
    const bool is_given = input < inputs.size() && inputs[input] >= 0;
    return is_given ? index.listing.tensors[inputs[input]].constant : Constant();
  };
  if (is("Shape Size")) return {shape_only};
  if (is("Concat")) return {same_code};
  if (is("Add Sum")) return {own_code};

  // The others have one activation, which is their first operand.
  if (constant(0)) return {};
  for (size_t i = 1; i < inputs.size(); ++i) {
    const Type* type = index.type(inputs[i]);
    if (inputs[i] >= 0 && !constant(i) && (!type || is_float(type->dtype))) return {};
  }
  if (is("Conv") && constant(1)) return {product, 1};
  if (is_plain_product(source) && constant(1) && constant(1).type().shape.size() == 2)
    return {!constant(2) || is_like_vector(constant(2).type().shape) ? product : none};
  if (is("AveragePool GlobalAveragePool ReduceMean")) return {own_code};
  if (is("MaxPool")) return {source.outputs.size() == 1 ? same_code : none};
  if (is("Pad")) return {pads_with_zeros(source, constant(2)) ? same_code : none};
  return {is("Reshape Flatten Squeeze Unsqueeze Transpose Identity Slice Split Gather DepthToSpace "
             "SpaceToDepth Resize Upsample Relu Clip")
              ? same_code
              : none};
}

}  // namespace rabbet::onnx
