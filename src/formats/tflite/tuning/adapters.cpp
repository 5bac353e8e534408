#include "formats/tflite/tuning/adapters.h"

#include "formats/tflite/schema_options.h"
#include "formats/tflite/slots.h"
#include "formats/tflite/tuning/constants.h"
#include "formats/tflite/write/forms.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {
namespace {

constexpr int kLayerWithoutBias = 6;  // A version of FULLY_CONNECTED.

// Empty unless it is a product of float32 activations. Otherwise whether it is x w, and not x w'.
std::optional<bool> flip_of(const SubgraphDef& graph, const NodeDef& node) {
  if (!has_floats(graph, node) || node.inputs.size() < 2 || node.inputs[1] < 0) return {};
  const Shape& shape = graph.tensors[node.inputs[1]].type.shape;
  if (shape.size() < 2 || count(shape) == 0 || count(shape, 0, shape.size() - 2) != 1) return {};
  if (node.type == "FULLY_CONNECTED" &&
      node.options[kFullyConnectedOptions.weights_format] == WeightsFormat::plain)
    return false;
  if (node.type != "BATCH_MATMUL" || node.options[kBatchMatMulOptions.adj_x] ||
      shape.size() > graph.tensors[node.inputs[0]].type.shape.size())
    return {};
  return !node.options[kBatchMatMulOptions.adj_y];
}

void add_matrices(const SubgraphDef& graph, size_t index, std::vector<Matrix>& found) {
  const std::vector<TensorUse> uses = tensor_uses(graph);
  std::map<int64_t, int64_t> positions;  // In `found`, by tensor.
  for (int64_t position = 0; position < std::ssize(graph.nodes); ++position) {
    const NodeDef& node = graph.nodes[position];
    const std::optional<bool> is_flipped = flip_of(graph, node);
    const int64_t root = is_flipped ? constant_behind(graph, uses, node.inputs[1]) : -1;
    if (root < 0 || is_adapter_name(graph.tensors[root].name)) continue;
    const auto& [dtype, shape] = graph.tensors[node.inputs[1]].type;
    const auto [entry, is_new] = positions.try_emplace(root, found.size());
    const int64_t columns = shape.back(), lines = count(shape) / columns;
    if (is_new) {
      found.push_back({{index, root},
                       *is_flipped ? columns : lines,
                       *is_flipped ? lines : columns,
                       *is_flipped,
                       true});
    }
    Matrix& matrix = found[entry->second];
    if (matrix.is_flipped != *is_flipped) continue;
    matrix.products.push_back(position);
    matrix.takes_sum &= root == node.inputs[1] && dtype == DType::f32;
  }
  for (const auto& [root, position] : positions)
    found[position].takes_sum &= uses[root].reads == std::ssize(found[position].products);
}

Fields new_node(Patch& patch, Field code, const OptionsTable& kind, const Fields& options,
                const Dims& inputs, int64_t output) {
  return {code, patch.out.integers(inputs), patch.out.integers({&output, 1}),
          Field::of(kind.tag.number), patch.out.table(options)};
}

}  // namespace

std::vector<Matrix> find_matrices(const ModelDef& model, std::span<const uint8_t> reached) {
  std::vector<Matrix> found;
  for (size_t index = 0; index < reached.size(); ++index) {
    if (reached[index] && !model.subgraphs[index].fault)
      add_matrices(model.subgraphs[index], index, found);
  }
  return found;
}

// The sum takes over the product's result and its activation.
void add_adapter(Patch& patch, const Matrix& matrix, const NamedAdapter& adapter) {
  const size_t index = matrix.tensor.graph;
  const SubgraphDef& graph = patch.model.subgraphs[index];
  const int64_t down = patch.add_constant(index, adapter.down_name, adapter.down);
  const int64_t up = patch.add_constant(index, adapter.up_name, adapter.up);
  const int64_t rank = adapter.down.type().shape[0];
  const int64_t scale =
      adapter.scale == 1
          ? -1
          : patch.add_constant(index, adapter.down_name + "/scale",
                               Constant::of(from_reals(DType::f32, {}, {&adapter.scale, 1})));
  const auto& layer = kFullyConnectedOptions;
  for (const int64_t position : matrix.products) {
    const NodeDef& node = graph.nodes[position];
    const int64_t y = node.outputs[0];
    const auto tensor = [&](std::string_view role, int64_t width) {
      return patch.add_tensor(
          index, fmt::format("{}/{}", node.name, role),
          patch.resized({index, y}, graph.tensors[y].type.shape.size() - 1, width));
    };
    const int64_t product = tensor("product", matrix.rows), change = tensor("change", matrix.rows);
    std::vector<Fields> nodes{patch.node({index, position})};
    nodes[0][node_slot::outputs] = patch.out.integers({&product, 1});
    Fields thin, sum;
    thin[layer.keep_num_dims.slot] = Field::of(true);
    if (node.type == "FULLY_CONNECTED") {
      Fields own = patch.out.copy(patch.node_table({index, position}).table(node_slot::options),
                                  {layer.layout.data(), layer.slots}, "a layer's options");
      thin[layer.keep_num_dims.slot] = own[layer.keep_num_dims.slot];
      std::swap(sum[kAddOptions.activation.slot], own[layer.activation.slot]);
      nodes[0][node_slot::tag] = Field::of(layer.tag.number);
      nodes[0][node_slot::options] = patch.out.table(own);
    }
    const Field multiply = patch.code(builtin::fully_connected, kLayerWithoutBias);
    int64_t inner = tensor("inner", rank);
    nodes.push_back(new_node(patch, multiply, layer, thin, {node.inputs[0], down, -1}, inner));
    if (scale >= 0) {
      const int64_t scaled = tensor("scaled", rank);
      nodes.push_back(
          new_node(patch, patch.code(builtin::mul, 1), kMulOptions, {}, {inner, scale}, scaled));
      inner = scaled;
    }
    nodes.push_back(new_node(patch, multiply, layer, thin, {inner, up, -1}, change));
    nodes.push_back(
        new_node(patch, patch.code(builtin::add, 1), kAddOptions, sum, {product, change}, y));
    patch.set_nodes({index, position}, nodes);
  }
}

}  // namespace rabbet::tflite
