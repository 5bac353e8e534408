#include "formats/onnx/tuning/head.h"

#include <algorithm>

#include "formats/onnx/attributes.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/tuning/held.h"
#include "formats/onnx/write/encoding.h"
#include "formats/onnx/write/prune.h"
#include "formats/weight_rules.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

// They treat all classes alike, however many there are.
constexpr std::string_view kClassBlind =
    "AveragePool Cast Dropout Flatten GlobalAveragePool GlobalMaxPool Identity LogSoftmax MaxPool "
    "ReduceMax ReduceMean ReduceSum Relu Reshape Resize Sigmoid Softmax Squeeze Transpose "
    "Unsqueeze "
    "Upsample";
// Their results have no axis of classes.
constexpr std::string_view kClassless = "ArgMax Shape TopK";
constexpr std::string_view kWithConstant = "Add Div Mul Sub";
constexpr std::string_view kLabelKeys = "class_names classes id2label label2id labels names";

class HeadEditor {
 public:
  HeadEditor(ModelProto& model, const Body& main, int64_t classes)
      : model_(model),
        graph_(model.graph),
        body_(main),
        held_(main),
        classes_(classes),
        reads_(main.names.size()),
        has_classes_(main.names.size()) {
    for (const SourceNode& node : main.nodes) {
      for (const NameSlot slot : node.reads) ++reads_[slot];
      for (const Attribute& attribute : node.attributes) has_graphs_ |= attribute.graph != nullptr;
    }
    for (const NameSlot slot : main.outputs) ++reads_[slot];
  }

  std::vector<std::string> edit(const Tuning::Initializer& fresh) {
    const SourceNode& product = last_product();
    replace_product(product, fresh);
    for (const SourceNode& node : body_.nodes) {
      if (std::ranges::any_of(node.reads, [&](NameSlot slot) { return has_classes_[slot]; }))
        mend(node);
    }
    mend_outputs();
    drop_labels();
    drop_stale();
    return std::move(new_weights_);
  }

 private:
  // Of a node that follows the product, the operand that has the classes.
  size_t main_operand(const SourceNode& node) const {
    return has_word(kWithConstant, node.type) && held_.input(node, 0) ? 1 : 0;
  }

  bool follows(const SourceNode& node) const {
    if (!node.built_in || node.reads.empty()) return false;
    if (!has_word(kWithConstant, node.type)) return has_word(kClassBlind, node.type);
    return node.reads.size() == 2 && held_.input(node, 1 - main_operand(node));
  }

  const SourceNode& last_product() const {
    NameSlot slot = body_.outputs.empty() ? kNoSlot : body_.outputs[0];
    for (size_t i = body_.nodes.size(); slot != kNoSlot && i-- > 0;) {
      const SourceNode& node = body_.nodes[i];
      if (std::ranges::count(node.outputs, slot) == 0) continue;
      const size_t rank = held_.input(node, 1).type.shape.size();
      if (node.built_in && held_.input(node, 1).type.size() > 0 &&
          is_float(held_.input(node, 1).type.dtype) &&
          (node.type == "Conv" ? rank > 2 && NodeAttributes(node).integer("group", 1) == 1
                               : rank == 2 && has_word("Gemm MatMul", node.type)))
        return node;
      if (!follows(node)) {
        refuse(
            "new classes need a model that ends in a product with weights, but its first output "
            "comes from node '{}' ({})",
            node.name, node.type);
      }
      slot = node.inputs[main_operand(node)];
    }
    refuse("new classes need a model that ends in a product with weights, and this has none");
  }

  void replace_product(const SourceNode& node, const Tuning::Initializer& fresh) {
    auto [dtype, shape] = held_.input(node, 1).type;
    are_second_ = node.type == "Conv";
    const bool is_flipped = !are_second_ && !NodeAttributes(node).flag("transB");
    old_ = shape[is_flipped];
    const Constant w = fresh(classes_, count(shape) / old_);
    shape[is_flipped] = classes_;
    new_weights_.emplace_back(
        replace(node, 1, converted(is_flipped ? flipped(w) : reshaped(w, shape), dtype)));
    if (node.inputs.size() > 2)
      new_weights_.emplace_back(replace(node, 2, zeros_of({dtype, {classes_}})));
    has_classes_[node.outputs[0]] = true;
  }

  void mend(const SourceNode& node) {
    const auto refuse_node = [&] {
      refuse("node '{}' ({}) follows the last product, and cannot take other classes", node.name,
             node.type);
    };
    if (node.built_in && has_word(kClassless, node.type)) return;
    if (!follows(node)) refuse_node();
    if (has_word(kWithConstant, node.type)) {
      const size_t input = 1 - main_operand(node);
      Type type = held_.input(node, input).type;
      if (node.type == "Add" && type.size() == old_ && !type.shape.empty()) {
        if (!replace_classes(type.shape, old_, classes_, are_second_)) refuse_node();
        new_weights_.emplace_back(replace(node, input, zeros_of(type)));
      } else if (type.size() != 1) {
        refuse_node();
      }
    }
    if (has_word("Reshape Resize", node.type)) {
      const size_t input = node.type == "Reshape" ? 1 : 3;
      const Dims before = held_.integers(held_.input(node, input));
      Shape shape = before;
      if (!shape.empty() && !replace_classes(shape, old_, classes_, are_second_)) refuse_node();
      if (shape != before)
        replace(node, input, Constant::of(from_integers(DType::i64, {std::ssize(shape)}, shape)));
    }
    are_second_ &= node.type != "Transpose";
    for (const NameSlot slot : node.outputs) {
      if (slot != kNoSlot) has_classes_[slot] = true;
    }
  }

  // The new tensor takes the old one's name, unless others read that too.
  Name replace(const SourceNode& node, size_t input, const Constant& data) {
    Name& name = graph_.nodes[node.place].inputs[input];
    if (reads_[node.inputs[input]] == 1 && !has_graphs_) {
      replaced_.insert(name);
    } else {
      name = model_.names.like(fmt::format("{}.new", name));
    }
    new_tensors_.push_back({.name = name, .data = data});
    return name;
  }

  void mend_outputs() {
    using namespace graph;
    Encoding rest(graph_.source, {kNodes, kInitializers, kSparseInitializers, kOutputs});
    const std::vector<Bytes> outputs = repeated(graph_.source, kOutputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const TensorInfo& declared = body_.declared_outputs[i];
      const bool changes = has_classes_[body_.outputs[i]] && declared.has_rank;
      rest.message(kOutputs, changes ? mended(outputs[i], declared) : Encoding(outputs[i], {}));
    }
    graph_.source = model_.names.keep(rest.text());
  }

  Encoding mended(Bytes info, const TensorInfo& declared) const {
    Shape shape;
    for (const Dimension& axis : declared.shape) shape.push_back(axis.extent);
    if (!replace_classes(shape, old_, classes_, are_second_))
      refuse("output '{}' has no axis for the {} classes of the last product", declared.name, old_);
    const Bytes type = single(info, value_info::kType), tensor = single(type, value_type::kTensor);
    const std::vector<Bytes> axes =
        repeated(single(tensor, tensor_type::kShape), tensor_shape::kDimensions);
    Encoding inner;
    for (size_t i = 0; i < axes.size(); ++i) {
      inner.message(tensor_shape::kDimensions,
                    shape[i] == declared.shape[i].extent
                        ? Encoding(axes[i], {})
                        : Encoding().integer(dimension::kValue, shape[i]));
    }
    for (const auto& [outer, field] : {std::pair<Bytes, uint32_t>{tensor, tensor_type::kShape},
                                       {type, value_type::kTensor},
                                       {info, value_info::kType}})
      inner = Encoding(outer, {field}).message(field, inner);
    return inner;
  }

  void drop_labels() {
    using namespace model;
    Encoding rest(model_.source, {kGraph, kFunctions, kMetadata});
    for (const Bytes entry : repeated(model_.source, kMetadata)) {
      if (!has_word(kLabelKeys, single(entry, string_entry::kKey))) rest.bytes(kMetadata, entry);
    }
    model_.source = model_.names.keep(rest.text());
  }

  void drop_stale() {
    std::erase_if(graph_.initializers,
                  [&](const InitializerProto& old) { return replaced_.contains(old.name); });
    std::erase_if(graph_.nodes, [&](const NodeProto& node) {
      return node.outputs.size() == 1 && replaced_.contains(node.outputs[0]);
    });
    graph_.initializers.insert(graph_.initializers.end(), new_tensors_.begin(), new_tensors_.end());
    for (size_t slot = 0; slot < has_classes_.size(); ++slot) {
      if (has_classes_[slot]) replaced_.insert(body_.names[slot]);
    }
    for (std::vector<Bytes>* infos : {&graph_.inputs, &graph_.value_infos})
      std::erase_if(
          *infos, [&](Bytes info) { return replaced_.contains(single(info, value_info::kName)); });
    graph_.is_sorted = std::ranges::is_sorted(body_.nodes, {}, &SourceNode::place);
    prune(model_);
  }

  ModelProto& model_;
  GraphProto& graph_;
  const Body& body_;
  const HeldTensors held_;
  int64_t classes_, old_ = 0;
  bool are_second_ = false;  // The classes are the channels of a picture.
  Dims reads_;
  bool has_graphs_ = false;  // The constants that they read are not counted.
  std::vector<uint8_t> has_classes_;
  std::unordered_set<Name> replaced_;
  std::vector<InitializerProto> new_tensors_;
  std::vector<std::string> new_weights_;
};

}  // namespace

std::vector<std::string> replace_head(ModelProto& model, const Body& main, int64_t classes,
                                      const Tuning::Initializer& fresh) {
  return HeadEditor(model, main, classes).edit(fresh);
}

}  // namespace rabbet::onnx
