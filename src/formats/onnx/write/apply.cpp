// An activation with a code is `producer -> QuantizeLinear -> DequantizeLinear -> readers`.
#include "formats/onnx/write/apply.h"

#include <algorithm>
#include <utility>

#include "base/watch.h"
#include "formats/onnx/attributes.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/write/roles.h"
#include "formats/onnx/write/weights.h"

namespace rabbet::onnx {
namespace {

// From here on, Cast takes a number and arithmetic broadcasts.
constexpr int64_t kOpsetOfCasts = 7;
// Larger constants stream from the source as they are.
constexpr int64_t kMostSharedBytes = 1 << 16;

// In a small network these take as much room as the scales.
void drop_window_defaults(NodeProto& node, const SourceNode& source) {
  std::erase_if(node.attributes, [&](const AttributeProto& each) {
    const auto is_default = [&](int64_t value) { return value == (each.name == "pads" ? 0 : 1); };
    return has_word("dilations group pads strides", each.name) &&
           std::ranges::all_of(find_attribute(source.attributes, each.name)->integers, is_default);
  });
}

bool has_bias(const Edition::Step& step) { return step.inputs.size() > 2 && step.inputs[2] >= 0; }

class Applier {
 public:
  Applier(ModelProto& model, const ListingIndex& index, const Edition& edition)
      : model_(model), index_(index), edition_(edition), weights_(model) {
    for (const Listing::Tensor& tensor : index.listing.tensors) names_.push_back(tensor.name);
    names_.resize(names_.size() + edition.tensors.size());
  }

  int64_t run() {
    take_listed_nodes();
    // The edition may leave these out and still read their results. The unread ones are pruned.
    for (const NodeProto& node : originals_) {
      if (is_folded(node.listed)) graph_of(node.listed).nodes.push_back(node);
    }
    for (const Edition::Step& step : edition_.steps) {
      check_watch();
      graph_ = step.kind == Edition::Step::Kind::node ? &graph_of(step.node) : &model_.graph;
      if (step.kind == Edition::Step::Kind::convert) {
        convert(step.inputs[0], step.outputs[0]);
      } else if (step.kind == Edition::Step::Kind::multiply) {
        const NameList inputs{read(step.inputs[0], DType::f32), read(step.inputs[1], DType::f32)};
        finish(graph_->add("Mul", inputs, {}, result_name(step.outputs[0], DType::f32)), DType::f32,
               step.outputs[0]);
      } else if (!is_folded(step.node) || step.outputs != listed(step.node).outputs) {
        add_node(step);
      }
    }
    return std::max(opset_, weights_.opset);
  }

 private:
  const Listing::Node& listed(int64_t node) const { return index_.listing.nodes[node]; }
  GraphProto& graph_of(int64_t node) const { return *graphs_[index_.nodes[node].graph]; }

  // Null for a listed tensor or an absent one.
  const Edition::Tensor* made(TensorId id) const {
    const int64_t position = id - std::ssize(index_.listing.tensors);
    return position < 0 ? nullptr : &edition_.tensors[position];
  }
  const Edition::Tensor* made_constant(TensorId id) const {
    return made(id) && made(id)->data ? made(id) : nullptr;
  }
  // Null unless it is an activation with a code.
  const Edition::Tensor* coded(TensorId id) const {
    return made(id) && !made(id)->data && !made(id)->scales.empty() ? made(id) : nullptr;
  }
  // The type in which its reals are first had.
  DType real_type(TensorId id) const {
    if (!made(id)) return index_.float_type(id);
    return made(id)->scales.empty() ? made(id)->dtype : DType::f32;
  }

  bool is_folded(int64_t node) const {
    const auto is_known = [&](TensorId id) {
      return id < 0 || index_.listing.tensors[id].constant;
    };
    return listed(node).is_pure && std::ranges::all_of(listed(node).inputs, is_known) &&
           std::ranges::all_of(listed(node).outputs, is_known) &&
           std::ranges::any_of(listed(node).outputs, [](TensorId id) { return id >= 0; });
  }

  // Leaves each graph with only its Constant nodes, which the parser has made into constants.
  void take_listed_nodes() {
    for (const ListingIndex::Graph& graph : index_.graphs) {
      graphs_.push_back(
          graph.owner
              ? graphs_[graph.outer]->nodes[graph.owner->place].find(graph.attribute)->graph.get()
              : &model_.graph);
    }
    for (int64_t i = 0; i < std::ssize(index_.nodes); ++i) {
      originals_.push_back(std::exchange(graph_of(i).nodes[index_.nodes[i].source->place], {}));
      originals_.back().listed = i;
    }
    for (GraphProto* graph : graphs_) {
      std::erase_if(graph->nodes, [](const NodeProto& node) { return node.outputs.empty(); });
      for (const NodeProto& node : graph->nodes) {
        if (node.find("value")) plain_constants_.insert(node.outputs[0]);
      }
      graph->is_sorted = true;
    }
  }

  // Of what is stored: for an activation with a code, its integers.
  Name name(TensorId id) {
    if (id < 0) return {};
    if (names_[id].empty()) names_[id] = model_.names.fresh();
    return names_[id];
  }

  // Exporters repeat the same few Constant nodes, which take less room as one initializer.
  Name name_to_read(TensorId id) {
    const Constant constant = id >= 0 && plain_constants_.contains(name(id))
                                  ? index_.listing.tensors[id].constant
                                  : Constant();
    const bool is_shared = constant && constant.type().dtype != kInterned &&
                           constant.type().bytes() <= kMostSharedBytes;
    if (!is_shared) return name(id);
    Name& found = reals_[{graph_, id, constant.type().dtype}];
    if (found.empty()) found = graph_->constant(constant.load());
    return found;
  }

  Name recode(Bytes type, Name input, const Edition::Tensor& code, Name output) {
    opset_ = std::max(opset_, bits_of(code.dtype) == 8 ? kOpsetOfCodes : kOpsetOfBlocks);
    return graph_->add(
        type,
        {input, graph_->scalar(DType::f32, code.scales[0]), graph_->scalar(code.dtype, code.zero)},
        {}, output);
  }

  // The reals of a tensor, in the present graph.
  Name read(TensorId id, DType dtype) {
    Name& found = reals_[{graph_, id, dtype}];
    if (!found.empty()) return found;
    if (dtype != real_type(id)) return found = graph_->cast(read(id, real_type(id)), dtype);
    if (made_constant(id)) return found = weights_.reals(*graph_, *made(id));
    return found = coded(id) ? recode("DequantizeLinear", name(id), *made(id), {}) : name(id);
  }

  // Where a node is to put the reals of `id`, if it gives them as `dtype`.
  Name result_name(TensorId id, DType dtype) {
    return coded(id) || real_type(id) != dtype ? model_.names.fresh() : name(id);
  }

  // Makes tensor `id` of its reals, unless they are it already.
  void finish(Name reals, DType dtype, TensorId id) {
    if (reals == name(id)) return;
    if (coded(id)) {
      recode("QuantizeLinear", dtype == DType::f32 ? reals : graph_->cast(reals, DType::f32),
             *made(id), name(id));
    } else if (dtype == real_type(id)) {
      graph_->add("Identity", {reals}, {}, name(id));
    } else {
      graph_->cast(reals, real_type(id), name(id));
    }
  }

  void convert(TensorId from, TensorId to) {
    if (!coded(from) || coded(to)) return finish(read(from, real_type(from)), real_type(from), to);
    finish(recode("DequantizeLinear", name(from), *made(from), result_name(to, DType::f32)),
           DType::f32, to);
  }

  // Operand `i` of a node that works in `dtype`.
  Name operand(const Edition::Step& step, size_t i, DType dtype) {
    const TensorId id = step.inputs[i];
    if (!made(id)) {
      const bool follows = id >= 0 && index_.type(id) && is_float(real_type(id)) &&
                           real_type(id) == own_type(step) && dtype != own_type(step);
      return follows ? read(id, dtype) : name_to_read(id);
    }
    const Edition::Tensor* input = coded(step.inputs[0]);
    const Edition::Tensor* weights = i > 0 ? made_constant(step.inputs[1]) : nullptr;
    if (!input || !weights || !made_constant(id)) return read(id, dtype);
    // ONNX Runtime runs a Gemm on integers only if its weights have zero points and its bias is
    // int32. It makes one of a MatMul and an Add.
    const std::string_view type = listed(step.node).type;
    const bool is_gemm = (type == "Gemm" || (type == "MatMul" && has_bias(step))) &&
                         input->dtype == DType::u8 && weights->dtype == DType::i8 &&
                         weights->block == 0;
    if (i == 1) return is_gemm ? weights_.reals(*graph_, *weights, true) : read(id, dtype);
    const Edition::Tensor* whole =
        is_gemm ? weights_.in_steps(*made(id), *input, *weights) : nullptr;
    return weights_.bias(*graph_, whole ? *whole : *made(id), *input, *weights);
  }

  // The float type that the listed node works in.
  DType own_type(const Edition::Step& step) const {
    const Listing::Node& node = listed(step.node);
    for (size_t i = 0; i < std::min(node.inputs.size(), step.inputs.size()); ++i) {
      if (made(step.inputs[i]) && node.inputs[i] >= 0) return index_.float_type(node.inputs[i]);
    }
    return node.inputs.empty() || node.inputs[0] < 0 ? DType::f32
                                                     : index_.float_type(node.inputs[0]);
  }

  void add_node(const Edition::Step& step) {
    NodeProto node = originals_[step.node];
    const SourceNode& source = *index_.nodes[step.node].source;
    const auto is_coded = [&](TensorId id) { return coded(id) != nullptr; };
    const DType own = own_type(step);
    node.is_coded = std::ranges::any_of(step.inputs, is_coded);
    const DType dtype = node.is_coded ? DType::f32 : own;
    if (step.inputs == listed(step.node).inputs && step.outputs == listed(step.node).outputs) {
      for (size_t i = 0; i < step.inputs.size(); ++i) node.inputs[i] = name_to_read(step.inputs[i]);
      return graph_->nodes.push_back(std::move(node));
    }
    if (node.type == "Conv" && source.built_in) drop_window_defaults(node, source);
    if (node.type == "Shape" || node.type == "Size") {
      node.inputs = {made_constant(step.inputs[0]) ? read(step.inputs[0], own)
                                                   : name(step.inputs[0])};
      return graph_->nodes.push_back(std::move(node));
    }
    if (is_plain_product(source)) return add_product(std::move(node), step, dtype);
    const Edition::Tensor* table = node.type == "Gather" ? made_constant(step.inputs[0]) : nullptr;
    if (table && WeightEmitter::has_coded_rows(*table)) {
      const Name rows = node.outputs[0] = result_name(step.outputs[0], DType::f32);
      weights_.look_up(*graph_, std::move(node), *table);
      return finish(rows, DType::f32, step.outputs[0]);
    }
    add_as_it_is(std::move(node), step, dtype);
  }

  void add_as_it_is(NodeProto node, const Edition::Step& step, DType dtype) {
    node.inputs.clear();
    for (size_t i = 0; i < step.inputs.size(); ++i) node.inputs.push_back(operand(step, i, dtype));
    while (!node.inputs.empty() && node.inputs.back().empty()) node.inputs.pop_back();
    // A result that is not replaced has the type that it had, whatever that is.
    const auto changes = [&](TensorId id) {
      return made(id) || (id >= 0 && dtype != own_type(step));
    };
    NameList results;
    for (const TensorId id : step.outputs)
      results.push_back(changes(id) ? result_name(id, dtype) : name(id));
    node.outputs = results;
    graph_->nodes.push_back(std::move(node));
    for (size_t i = 0; i < results.size(); ++i) finish(results[i], dtype, step.outputs[i]);
  }

  // MatMul and MatMulNBits are followed by their bias.
  void add_product(NodeProto node, const Edition::Step& step, DType dtype) {
    const bool is_transposed = NodeAttributes(*index_.nodes[step.node].source).flag("transB");
    const Edition::Tensor* weights = made_constant(step.inputs[1]);
    if (weights && WeightEmitter::has_blocks_along(*weights, is_transposed ? 1 : 0)) {
      dtype = DType::f32;  // The scales have the type of the activations, and must lose nothing.
      weights_.multiply_by_blocks(*graph_, node, read(step.inputs[0], dtype), *weights);
    } else if (node.type == "Gemm") {
      return add_as_it_is(std::move(node), step, dtype);
    } else {
      node.inputs = {operand(step, 0, dtype), operand(step, 1, dtype)};
    }
    const Name result = result_name(step.outputs[0], dtype);
    const Name product = node.outputs[0] = has_bias(step) ? model_.names.fresh() : result;
    graph_->nodes.push_back(std::move(node));
    if (has_bias(step)) {
      const Name bias =
          made(step.inputs[2]) ? operand(step, 2, dtype) : read(step.inputs[2], dtype);
      graph_->add("Add", {product, bias}, {}, result);
    }
    finish(result, dtype, step.outputs[0]);
  }

  ModelProto& model_;
  const ListingIndex& index_;
  const Edition& edition_;
  WeightEmitter weights_;
  std::vector<GraphProto*> graphs_;           // As in the index.
  std::vector<NodeProto> originals_;          // As in the listing.
  NameList names_;                            // By id.
  std::unordered_set<Name> plain_constants_;  // The results of Constant nodes with a dense tensor.
  std::map<std::tuple<const GraphProto*, TensorId, DType>, Name> reals_;
  GraphProto* graph_ = nullptr;  // That of the present step.
  int64_t opset_ = kOpsetOfCasts;
};

}  // namespace

int64_t apply_edition(ModelProto& model, const ListingIndex& index, const Edition& edition) {
  return Applier(model, index, edition).run();
}

}  // namespace rabbet::onnx
