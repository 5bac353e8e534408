#include "formats/tflite/tuning/weights.h"

#include <utility>

#include "base/watch.h"
#include "formats/tflite/operators.h"
#include "formats/tflite/ops/control.h"
#include "formats/tflite/slots.h"
#include "formats/tflite/tensor_uses.h"
#include "formats/weight_rules.h"

namespace rabbet::tflite {
namespace {

using namespace role;

// The first row that has an operand holds.
constexpr OperandRoles kOperandRoles[] = {
    {"SHAPE RANK ZEROS_LIKE", at_operand(0), 0},
    {"RANGE HASHTABLE_IMPORT", from_operand(0), kSetting},
    {"FILL IF TRANSPOSE_CONV CONV_3D_TRANSPOSE EMBEDDING_LOOKUP ONE_HOT", at_operand(0), kSetting},
    {"RESHAPE BROADCAST_TO SLICE STRIDED_SLICE TILE TOPK_V2 SPLIT_V RESIZE_BILINEAR "
     "RESIZE_NEAREST_NEIGHBOR GATHER GATHER_ND PAD PADV2 MIRROR_PAD ONE_HOT",
     at_operand(1), kSetting},
    {"SLICE STRIDED_SLICE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 "
     "TFLite_Detection_PostProcess",
     from_operand(2), kSetting},
    {"POW PADV2 FILL ONE_HOT", from_operand(1), kBound},
    {"DEPTHWISE_CONV_2D CONV_3D", at_operand(1), kParameter | kFilter},
    {"CONV_3D_TRANSPOSE", at_operand(1), kParameter | kOtherFilter},
    {"CONV_2D DEPTHWISE_CONV_2D CONV_3D TRANSPOSE_CONV CONV_3D_TRANSPOSE "
     "Convolution2DTransposeBias "
     "FULLY_CONNECTED BATCH_MATMUL PRELU INSTANCE_NORM RMS_NORM EMBEDDING_LOOKUP RNN LSTM GRU SVDF "
     "UNIDIRECTIONAL_SEQUENCE_RNN UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN "
     "BIDIRECTIONAL_SEQUENCE_LSTM",
     from_operand(1), kParameter},
    {"GATHER", at_operand(0), kParameter},
};

// Each subgraph goes by itself: all that it is given counts as data, and all that it gives as read.
std::vector<Roles> roles_in_graph(const SubgraphDef& graph) {
  std::vector<uint8_t> is_data(graph.tensors.size());
  for (const int64_t tensor : graph.inputs) is_data[tensor] = true;
  for (const NodeDef& node : graph.nodes) {
    bool reads_data = node.type == "READ_VARIABLE";
    for (const int64_t tensor : node.inputs) reads_data |= tensor >= 0 && is_data[tensor];
    for (const int64_t tensor : node.outputs) is_data[tensor] = reads_data && node.type != "SHAPE";
  }
  std::vector<Roles> roles(graph.tensors.size());
  for (const int64_t tensor : graph.outputs) roles[tensor] = kValue;
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    check_watch();
    const NodeDef& node = graph.nodes[position];
    Roles given = node.outputs.empty() ? kValue : 0;
    // Whatever data decide, the weights that they come from stay weights.
    for (const int64_t tensor : node.outputs)
      given |= roles[tensor] & ~(is_data[tensor] ? kSetting : 0);
    const Roles setting = given & kSetting;
    for (size_t i = 0; given != 0 && i < node.inputs.size(); ++i) {
      const bool converts = has_word("DEQUANTIZE DENSIFY CAST", node.type);
      const Roles own = converts ? given : roles_in(kOperandRoles, node.type, i);
      if (own != 0 && node.inputs[i] >= 0)
        roles[node.inputs[i]] |= setting | (given != setting ? own : own & kSetting);
    }
  }
  return roles;
}

// As in ops/convolutions.cpp.
Dims order_of(Roles roles, size_t rank) {
  if ((roles & kFilter) != 0 && rank == 4) return {3, 1, 2, 0};
  if ((roles & kFilter) != 0 && rank == 5) return {4, 0, 1, 2, 3};
  return (roles & kOtherFilter) != 0 && rank == 5 ? Dims{3, 0, 1, 2, 4} : Dims();
}

// How often the bytes at an address are referred to.
struct Sharing {
  int64_t all = 0;
  int64_t near = 0;  // Other than by the subgraphs of other signatures.
};

std::map<const std::byte*, Sharing> sharing_of(const ModelDef& model,
                                               std::span<const uint8_t> reached) {
  std::map<const std::byte*, Sharing> found;
  const auto add = [&](const std::vector<FlatTable>& tables, int slot, bool is_near) {
    for (const FlatTable& table : tables) {
      const auto buffer = table.scalar<uint32_t>(slot);
      if (buffer >= model.buffers.size()) continue;
      Sharing& sharing = found[model.buffers[buffer].data()];
      ++sharing.all;
      sharing.near += is_near;
    }
  };
  const FlatTable root = FlatTable::root(*model.file, model.file->bytes());
  add(root.tables(model_slot::metadata), metadata_entry_slot::buffer, true);
  const std::vector<FlatTable> graphs = root.tables(model_slot::subgraphs);
  for (size_t i = 0; i < graphs.size(); ++i)
    add(graphs[i].tables(graph_slot::tensors), tensor_slot::buffer, reached[i]);
  return found;
}

// DENSIFY wants a sparse tensor. This is one whose axes are all dense.
Field dense_sparsity(FlatBuilder& out, const Shape& shape) {
  std::vector<Field> levels;
  for (const int64_t extent : shape)
    levels.push_back(out.table({Field(), Field::of<uint32_t>(extent)}));
  return out.table({out.integers(iota(std::ssize(shape))), out.integers({}), out.tables(levels)});
}

}  // namespace

std::vector<uint8_t> reached_from(const ModelDef& model, size_t entry) {
  std::vector<uint8_t> reached(model.subgraphs.size());
  for (Dims open{static_cast<int64_t>(entry)}; !open.empty();) {
    const int64_t index = open.back();
    open.pop_back();
    if (std::exchange(reached[index], true)) continue;
    for (const NodeDef& node : model.subgraphs[index].nodes) {
      if (node.type == "CALL_ONCE") continue;  // It has run when the file was read.
      for (const int64_t callee : callees(node)) open.push_back(callee);
    }
  }
  return reached;
}

FoundWeights find_weights(const ModelDef& model, std::span<const uint8_t> reached) {
  FoundWeights found;
  UniqueNames unique;
  for (size_t index = 0; index < reached.size(); ++index) {
    const SubgraphDef& graph = model.subgraphs[index];
    if (!reached[index] || graph.fault) continue;
    const std::vector<Roles> roles = roles_in_graph(graph);
    const std::vector<TensorUse> uses = tensor_uses(graph);
    for (int64_t i = 0; i < std::ssize(roles); ++i) {
      const TensorDef& tensor = graph.tensors[i];
      const Constant& constant = tensor.constant;
      if (!constant || constant.block_format() || tensor.variable >= 0 || uses[i].writes > 0 ||
          tensor.kind != TensorDef::Kind::plain || !is_weight(constant, roles[i]))
        continue;
      found.weights.push_back({unique(tensor.name), constant,
                               order_of(roles[i], tensor.type.shape.size()),
                               is_literal(constant, roles[i], tensor.name)});
      found.positions.push_back({index, i});
    }
  }
  return found;
}

void put_weights(Patch& patch, std::span<const uint8_t> reached, std::span<const Position> weights,
                 std::span<const Constant> elements) {
  const ModelDef& model = patch.model;
  std::map<const std::byte*, Sharing> sharing = sharing_of(model, reached);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!elements[i]) continue;
    const SubgraphDef& graph = model.subgraphs[weights[i].graph];
    const Constant& old = graph.tensors[weights[i].index].constant;
    const std::optional<Constant::Stored> stored = old.find();
    // Signatures share a weight by its buffer. Converters also give one to all that are equal.
    const Sharing shared = stored ? sharing[stored->data] : Sharing();
    if (shared.near == 1 && (shared.all == 1 || !is_uniform(old))) {
      patch.overwrite(stored->data, elements[i]);
      continue;
    }
    Fields fields = patch.tensor(weights[i]);
    fields[tensor_slot::buffer] = patch.buffer(elements[i]);
    fields[tensor_slot::sparsity] = {};
    for (size_t n = 0; !stored && n < graph.nodes.size(); ++n) {
      const NodeDef& node = graph.nodes[n];
      if (node.type == "DENSIFY" && node.inputs == Dims{weights[i].index})
        fields[tensor_slot::sparsity] = dense_sparsity(patch.out, old.type().shape);
    }
    patch.set_tensor(weights[i], fields);
  }
}

}  // namespace rabbet::tflite
