#include "formats/tflite/tuning/head.h"

#include <algorithm>

#include "formats/tflite/metadata.h"
#include "formats/tflite/schema_options.h"
#include "formats/tflite/slots.h"
#include "formats/tflite/tuning/constants.h"
#include "formats/weight_rules.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {
namespace {

// They treat all classes alike, however many there are.
constexpr std::string_view kClassBlind =
    "AVERAGE_POOL_2D EXPAND_DIMS LOGISTIC LOG_SOFTMAX MAX_POOL_2D MEAN REDUCE_MAX RELU RELU6 "
    "RESHAPE "
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX SQUEEZE SUM TRANSPOSE";
// Their results have no axis of classes.
constexpr std::string_view kClassless = "ARG_MAX SHAPE TOPK_V2";
constexpr std::string_view kWithConstant = "ADD DIV MUL SUB";

class HeadEditor {
 public:
  HeadEditor(Patch& patch, size_t entry, int64_t classes)
      : patch_(patch),
        entry_(entry),
        graph_(patch.model.subgraphs[entry]),
        uses_(tensor_uses(graph_)),
        classes_(classes),
        has_classes_(graph_.tensors.size()) {
    for (const SubgraphDef& graph : patch.model.subgraphs) {
      for (const TensorDef& tensor : graph.tensors) unique_(tensor.name);
    }
  }

  std::vector<std::string> edit(const Tuning::Initializer& fresh) {
    const int64_t product = last_product();
    replace_product(product, fresh);
    for (int64_t position = product + 1; position < std::ssize(graph_.nodes); ++position) {
      const auto has_classes = [&](int64_t tensor) { return tensor >= 0 && has_classes_[tensor]; };
      if (std::ranges::any_of(graph_.nodes[position].inputs, has_classes)) mend(position);
    }
    for (const std::byte* length : label_lists(*patch_.model.file, patch_.model.described))
      patch_.overwrite(length, zeros_of({DType::u32, {}}));
    return std::move(new_weights_);
  }

 private:
  // Null unless the node has such an operand, which is a constant or comes from one.
  const TensorDef* constant(const NodeDef& node, size_t input) const {
    const bool is_one =
        input < node.inputs.size() && constant_behind(graph_, uses_, node.inputs[input]) >= 0;
    return is_one ? &graph_.tensors[node.inputs[input]] : nullptr;
  }

  // Of a node that follows the product, the operand that has the classes.
  size_t main_operand(const NodeDef& node) const {
    return has_word(kWithConstant, node.type) && constant(node, 0) ? 1 : 0;
  }

  bool follows(const NodeDef& node) const {
    if (!has_floats(graph_, node)) return false;
    if (!has_word(kWithConstant, node.type)) return has_word(kClassBlind, node.type);
    return node.inputs.size() == 2 && constant(node, 1 - main_operand(node));
  }

  bool is_product(const NodeDef& node) const {
    const TensorDef* w = constant(node, 1);
    if (!has_floats(graph_, node) || w == nullptr || w->type.size() == 0) return false;
    const Shape &shape = w->type.shape, &x = graph_.tensors[node.inputs[0]].type.shape;
    if (node.type == "CONV_2D") return shape.size() == 4 && (x.empty() || x.back() == shape.back());
    return shape.size() == 2 &&
           (node.type == "BATCH_MATMUL" ||
            (node.type == "FULLY_CONNECTED" &&
             node.options[kFullyConnectedOptions.weights_format] == WeightsFormat::plain));
  }

  int64_t last_product() const {
    int64_t tensor = graph_.outputs.empty() ? -1 : graph_.outputs[0];
    for (int64_t position = std::ssize(graph_.nodes); position-- > 0;) {
      const NodeDef& node = graph_.nodes[position];
      if (std::ranges::count(node.outputs, tensor) == 0) continue;
      if (is_product(node)) return position;
      if (!follows(node)) {
        refuse(
            "new classes need a model that ends in a product of floats with weights, but its "
            "first output comes from node '{}' ({}{})",
            node.name, node.type, has_floats(graph_, node) ? "" : ", not on float32");
      }
      tensor = node.inputs[main_operand(node)];
    }
    refuse("new classes need a model that ends in a product with weights, and this has none");
  }

  void replace_product(int64_t position, const Tuning::Initializer& fresh) {
    const NodeDef& node = graph_.nodes[position];
    Shape shape = constant(node, 1)->type.shape;
    const bool is_flipped = node.type == "BATCH_MATMUL" && !node.options[kBatchMatMulOptions.adj_y];
    old_ = shape[is_flipped];
    const Constant w = fresh(classes_, count(shape) / old_);
    shape[is_flipped] = classes_;
    Dims inputs = node.inputs;
    replace(inputs[1], is_flipped ? flipped(w) : reshaped(w, shape));
    if (inputs.size() > 2 && inputs[2] >= 0) replace(inputs[2], zeros_of({DType::f32, {classes_}}));
    finish(position, patch_.node({entry_, position}), inputs);
  }

  void mend(int64_t position) {
    const NodeDef& node = graph_.nodes[position];
    const auto refuse_node = [&] {
      refuse("node '{}' ({}) follows the last product, and cannot take other classes", node.name,
             node.type);
    };
    const auto mended = [&](Shape shape) {
      if (!replace_classes(shape, old_, classes_)) refuse_node();
      return shape;
    };
    if (node.op != nullptr && has_word(kClassless, node.type)) return;
    if (!follows(node)) refuse_node();
    Dims inputs = node.inputs;
    Fields fields = patch_.node({entry_, position});
    if (has_word(kWithConstant, node.type)) {
      const size_t input = 1 - main_operand(node);
      const Type& type = constant(node, input)->type;
      if (node.type == "ADD" && type.size() == old_ && !type.shape.empty()) {
        replace(inputs[input], zeros_of({DType::f32, mended(type.shape)}));
      } else if (type.size() != 1) {
        refuse_node();
      }
    }
    if (node.type == "RESHAPE") {
      if (const TensorDef* asked = constant(node, 1); asked != nullptr && asked->constant) {
        const Shape shape = mended(to_integers(asked->constant.load()));
        replace(inputs[1], Constant::of(from_integers(DType::i32, {std::ssize(shape)}, shape)));
      }
      if (const Dims asked = node.options[kReshapeOptions.new_shape]; !asked.empty())
        fields[node_slot::options] = patch_.out.table({patch_.out.integers(mended(asked))});
    }
    finish(position, fields, inputs);
  }

  // A conversion that only served the old tensor goes.
  void replace(int64_t& tensor, const Constant& data) {
    const int64_t root = constant_behind(graph_, uses_, tensor);
    const std::string name = unique_(graph_.tensors[root < 0 ? tensor : root].name + ".new");
    for (; root >= 0 && tensor != root && uses_[tensor].reads == 1;
         tensor = graph_.nodes[uses_[tensor].writer].inputs[0])
      patch_.set_nodes({entry_, uses_[tensor].writer}, {});
    tensor = patch_.add_constant(entry_, name, data);
    if (data.type().dtype == DType::f32) new_weights_.push_back(name);
  }

  void finish(int64_t position, Fields fields, const Dims& inputs) {
    fields[node_slot::inputs] = patch_.out.integers(inputs);
    patch_.set_nodes({entry_, position}, {&fields, 1});
    const int64_t result = graph_.nodes[position].outputs[0];
    has_classes_[result] = true;
    const Shape& before = graph_.tensors[result].type.shape;
    Shape shape = before;
    replace_classes(shape, old_, classes_);
    const size_t axis = std::ranges::mismatch(before, shape).in1 - before.begin();
    patch_.set_tensor({entry_, result}, patch_.resized({entry_, result}, axis, classes_));
  }

  Patch& patch_;
  size_t entry_;
  const SubgraphDef& graph_;
  std::vector<TensorUse> uses_;
  int64_t classes_, old_ = 0;
  std::vector<uint8_t> has_classes_;
  UniqueNames unique_;
  std::vector<std::string> new_weights_;
};

}  // namespace

std::vector<std::string> replace_head(Patch& patch, size_t entry, int64_t classes,
                                      const Tuning::Initializer& fresh) {
  return HeadEditor(patch, entry, classes).edit(fresh);
}

}  // namespace rabbet::tflite
