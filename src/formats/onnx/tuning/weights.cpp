#include "formats/onnx/tuning/weights.h"

#include "base/watch.h"
#include "formats/onnx/attributes.h"
#include "formats/onnx/fields.h"

namespace rabbet::onnx {
namespace {

using namespace role;

// Without their domains. The first row that has an operand holds.
constexpr OperandRoles kOperandRoles[] = {
    {"Shape Size EyeLike RandomNormalLike RandomUniformLike", at_operand(0), 0},
    {"CastLike", at_operand(1), 0},
    {"ConstantOfShape Range If MelWeightMatrix", from_operand(0), kSetting},
    {"Loop OneHot", at_operand(0) | at_operand(1), kSetting},
    {"Reshape Expand Slice Tile TopK Split SplitToSequence Squeeze Unsqueeze Resize Upsample "
     "Dropout "
     "Gather GatherElements GatherND CenterCropPad AffineGrid Col2Im Trilu QuantizeLinear "
     "DequantizeLinear",
     from_operand(1), kSetting},
    {"Pad", at_operand(1) | at_operand(3), kSetting},
    {"NonMaxSuppression GatherBlockQuantized MatMulBnb4", from_operand(2), kSetting},
    {"BatchNormalization", from_operand(3), kSetting},
    {"MatMulNBits DynamicQuantizeMatMul MatMulIntegerToFloat", at_operand(2) | at_operand(3),
     kSetting},
    {"QAttention", at_operand(3) | at_operand(4), kSetting},
    {"QMoE", at_operand(3) | at_operand(6) | at_operand(9), kSetting},
    {"DynamicQuantizeLSTM QEmbedLayerNormalization", from_operand(8), kSetting},
    {"Clip Pow Pad", from_operand(1), kBound},
    {"Conv FusedConv CausalConvWithState", at_operand(1), kParameter | kFilter},
    {"ConvTranspose", at_operand(1), kParameter | kOtherFilter},
    {"Conv FusedConv NhwcConv ConvTranspose Gemm FusedGemm PRelu BatchNormalization "
     "InstanceNormalization GroupNormalization LayerNormalization RMSNormalization",
     at_operand(1) | at_operand(2), kParameter},
    {"MatMul FusedMatMul Gemm", at_operand(0) | at_operand(1), kParameter},
    {"LSTM GRU RNN", at_operand(1) | at_operand(2) | at_operand(3), kParameter},
    {"Gather", at_operand(0), kParameter},
};

// Of an operand of a node that has no graph, whose results have `given`.
Roles roles_of(const SourceNode& node, size_t input, Roles given) {
  const std::string_view type = std::string_view(node.type).substr(node.type.rfind('.') + 1);
  if (!node.built_in) return kValue;
  if (input == 0 && has_word("Identity Cast CastLike", type)) return given;
  if (input == 0 && type == "Transpose") return given & ~(kFilter | kOtherFilter);
  // Their only floats are scales.
  if (type.starts_with("QLinear") || type == "QGemm") return input == 0 ? kValue : kSetting;
  const Roles roles = roles_in(kOperandRoles, type, input);
  const bool has_groups =
      (roles & kOtherFilter) != 0 && NodeAttributes(node).integer("group", 1) > 1;
  return has_groups ? Roles{kParameter} : roles;
}

Dims order_of(Roles roles, int64_t rank) {
  if (rank < 3 || (roles & (kFilter | kOtherFilter)) == 0) return {};
  const int64_t moved = (roles & kFilter) != 0 ? 1 : 0;  // The input's channels go last.
  Dims order;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axis != moved) order.push_back(axis);
  }
  order.push_back(moved);
  return order;
}

struct NameUse {
  Roles roles = 0;
  bool is_data = false;  // It depends on the elements of an input.
  bool is_product = false;
};
using NameUses = std::vector<NameUse>;

class WeightFinder {
 public:
  FoundWeights find(const Body& main) {
    NameUses uses(main.names.size());
    for (const NameSlot slot : main.inputs) uses[slot].is_data = !main.constants[slot];
    for (const NameSlot slot : main.outputs) uses[slot].roles = kValue;
    visit(main, uses);

    FoundWeights found;
    UniqueNames unique;
    for (const auto& [origin, tensor] : tensors_) {
      check_watch();
      const auto [body, slot] = tensor.places[0];
      const Constant& constant = body->constants[slot];
      if (!is_weight(constant, tensor.roles)) continue;
      const std::string& name = body->names[slot];
      const Constant weight = body->weights[slot] ? body->weights[slot] : with_own_key(constant);
      for (const auto& [reader, its_slot] : tensor.places) reader->weights[its_slot] = weight;
      found.weights.push_back({unique(name), weight,
                               order_of(tensor.roles, std::ssize(constant.type().shape)),
                               is_literal(constant, tensor.roles, name)});
      found.origins.push_back(origin);
    }
    return found;
  }

 private:
  struct FileTensor {
    Roles roles = 0;
    std::vector<std::pair<const Body*, NameSlot>> places;  // The first is the outermost.
  };

  // `uses` tells which inputs are data, and the roles of the outputs.
  void visit(const Body& body, NameUses& uses) {
    body.weights.resize(body.names.size());
    for (NameSlot slot = 0; slot < std::ssize(uses); ++slot) {
      if (body.origins[slot]) tensors_[body.origins[slot]].places.emplace_back(&body, slot);
    }
    for (const SourceNode& node : body.nodes) {
      bool is_data = false;
      for (const NameSlot slot : node.reads) is_data |= uses[slot].is_data;
      for (const NameSlot slot : node.outputs) {
        if (slot == kNoSlot) continue;
        uses[slot].is_data = is_data && !has_word("Shape Size", node.type);
        uses[slot].is_product = node.type == "MatMul";
      }
    }
    for (size_t i = body.nodes.size(); i-- > 0;) visit(body.nodes[i], uses);
    for (const NameSlot slot : body.inline_constants) uses[slot].roles |= kInline;
    for (size_t slot = 0; slot < uses.size(); ++slot) {
      if (body.origins[slot]) tensors_[body.origins[slot]].roles |= uses[slot].roles;
    }
  }

  void visit(const SourceNode& node, NameUses& uses) {
    check_watch();
    // Whatever data decide, the weights that they come from stay weights.
    const auto roles_at = [&](NameSlot slot) -> Roles {
      return slot == kNoSlot ? 0 : uses[slot].roles & ~(uses[slot].is_data ? kSetting : 0);
    };
    if (node.function) {
      const Body& function = *node.function;
      NameUses inner(function.names.size());
      const size_t inputs = std::min(node.inputs.size(), function.inputs.size());
      for (size_t i = 0; i < inputs; ++i)
        inner[function.inputs[i]].is_data =
            node.inputs[i] != kNoSlot && uses[node.inputs[i]].is_data;
      for (size_t i = 0; i < std::min(node.outputs.size(), function.outputs.size()); ++i)
        inner[function.outputs[i]].roles |= roles_at(node.outputs[i]);
      visit(function, inner);
      for (size_t i = 0; i < inputs; ++i) {
        if (node.inputs[i] != kNoSlot)
          uses[node.inputs[i]].roles |= inner[function.inputs[i]].roles;
      }
      return;
    }
    Roles given = 0;
    for (const NameSlot slot : node.outputs) given |= roles_at(slot);
    if (given == 0) return;
    const Roles setting = given & kSetting;
    const bool is_read = given != setting;
    const bool adds_bias = node.type == "Add" && node.reads.size() == 2 &&
                           (uses[node.reads[0]].is_product || uses[node.reads[1]].is_product);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kNoSlot) continue;
      const Roles own = roles_of(node, i, given) | (adds_bias ? kBias : 0);
      if (own != 0) uses[node.inputs[i]].roles |= setting | (is_read ? own : own & kSetting);
    }
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      const Body& graph = *attribute.graph;
      NameUses inner(graph.names.size());
      for (const NameSlot slot : graph.inputs) inner[slot].is_data = true;
      for (const auto [outer, slot] : graph.captures) inner[slot].is_data = uses[outer].is_data;
      for (const NameSlot slot : graph.outputs)
        inner[slot].roles = setting | (is_read ? kValue : 0);
      visit(graph, inner);
      for (const auto [outer, slot] : graph.captures) uses[outer].roles |= inner[slot].roles;
    }
  }

  std::map<Origin, FileTensor> tensors_;
};

// PyTorch's second exporter says what each initializer was, or from which names it was computed.
void heed_notes(NamedWeight& weight, Bytes info) {
  for (const Bytes note : repeated(info, value_info::kMetadata)) {
    const Bytes key = single(note, string_entry::kKey), value = single(note, string_entry::kValue);
    if (key == "pkg.torch.export.graph_signature.InputSpec.kind")
      weight.is_literal = has_word("BUFFER CONSTANT_TENSOR", value);
    // A dot is in the path of a module's parameter.
    if (key == "pkg.onnxscript.optimizer.folded_from")
      weight.is_literal = value.find('.') == Bytes::npos && is_uniform(weight.constant);
  }
}

}  // namespace

FoundWeights find_weights(const Body& main, Bytes graph) {
  FoundWeights found = WeightFinder().find(main);
  std::map<Bytes, Bytes> infos;
  for (const Bytes info : repeated(graph, graph::kValueInfos))
    infos[single(info, value_info::kName)] = info;
  for (NamedWeight& weight : found.weights) heed_notes(weight, infos[weight.name]);
  return found;
}

}  // namespace rabbet::onnx
