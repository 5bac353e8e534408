#include "formats/onnx/tuning/adapters.h"

#include <utility>

#include "base/watch.h"
#include "formats/onnx/attributes.h"
#include "formats/onnx/tuning/held.h"
#include "formats/onnx/write/prune.h"
#include "formats/words.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

class ProductFinder {
 public:
  Products find(const Body& main) {
    visit(main);
    for (Products::Matrix& matrix : found_.matrices)
      matrix.takes_sum &= !origins_[matrix.origin].has_other_readers;
    return std::move(found_);
  }

 private:
  struct Reading {
    std::optional<size_t> matrix;
    bool has_other_readers = false;
  };

  void visit(const Body& body) {
    const HeldTensors held(body);
    const auto read = [&](NameSlot slot) { origins_[held[slot].origin].has_other_readers = true; };
    for (const SourceNode& node : body.nodes) {
      check_watch();
      const bool passes_on = bool(held[node.outputs[0]]), is_product = add_use(body, held, node);
      for (size_t i = 0; i < node.reads.size(); ++i) {
        if (!(passes_on && i == 0) && !(is_product && i == 1)) read(node.reads[i]);
      }
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) visit(*attribute.graph);
      }
    }
    for (const NameSlot slot : body.outputs) read(slot);
  }

  bool add_use(const Body& body, const HeldTensors& held, const SourceNode& node) {
    const Held& w = held.input(node, 1);
    if (!node.built_in || !w || node.inputs[0] == kNoSlot || node.outputs[0] == kNoSlot)
      return false;
    const NodeAttributes attributes(node);
    Type type = w.type;
    bool is_flipped = false;
    if (has_word("MatMul Gemm", node.type)) {
      is_flipped = !attributes.flag("transB");
    } else if (has_word("com.microsoft.MatMulNBits com.microsoft.MatMulBnb4", node.type) &&
               held.input(node, 2) && attributes.flag("transB", true)) {
      type = {held.input(node, 2).type.dtype, {attributes.integer("N"), attributes.integer("K")}};
    } else {
      return false;
    }
    const std::string& name = body.names[w.root];
    if (type.shape.size() != 2 || !is_float(type.dtype) || type.shape[0] <= 0 ||
        type.shape[1] <= 0 || is_adapter_name(name))
      return false;
    int64_t rows = type.shape[is_flipped], depth = type.shape[!is_flipped];
    is_flipped ^= w.is_flipped;
    std::optional<size_t>& position = origins_[w.origin].matrix;
    if (!position) {
      position = found_.matrices.size();
      found_.matrices.push_back({w.origin, name, rows, depth, is_flipped, true});
    }
    Products::Matrix& matrix = found_.matrices[*position];
    const bool is_backward = is_flipped != matrix.is_flipped;
    if (is_backward) std::swap(rows, depth);
    if (rows != matrix.rows || depth != matrix.depth) return false;
    matrix.takes_sum &= w.is_exact && w.type.dtype == DType::f32;
    found_.uses[&node] = {*position, type.dtype, is_backward};
    return true;
  }

  Products found_;
  std::map<Origin, Reading> origins_;
};

class AdapterWriter {
 public:
  AdapterWriter(ModelProto& model, const Products& products, std::span<const NamedAdapter> adapters)
      : model_(model), products_(products), adapters_(products.matrices.size()) {
    for (const NamedAdapter& adapter : adapters) {
      adapters_[adapter.matrix] = &adapter;
      for (const bool is_up : {false, true}) {
        const std::string& name = is_up ? adapter.up_name : adapter.down_name;
        if (initializer(name, is_up ? adapter.up : adapter.down) != name)
          refuse("an adapter cannot be named '{}', since another tensor is", name);
      }
    }
  }

  void visit(const Body& body, GraphProto& graph) {
    std::vector<const SourceNode*> sources(graph.nodes.size());
    for (const SourceNode& node : body.nodes) sources[node.place] = &node;
    std::vector<NodeProto> old = std::exchange(graph.nodes, {});
    for (size_t i = 0; i < old.size(); ++i) {
      for (const AttributeProto& attribute : old[i].attributes) {
        const Attribute* inner =
            sources[i] ? find_attribute(sources[i]->attributes, attribute.name) : nullptr;
        if (inner && inner->graph && attribute.graph) visit(*inner->graph, *attribute.graph);
      }
      graph.nodes.push_back(std::move(old[i]));
      const auto use = products_.uses.find(sources[i]);
      if (use != products_.uses.end() && adapters_[use->second.matrix])
        adapt_last(graph, NodeAttributes(*sources[i]), use->second);
    }
  }

 private:
  Name initializer(const std::string& stem, const Constant& data) {
    const Name name = model_.names.like(stem);
    model_.graph.initializers.push_back({.name = name, .data = data});
    return name;
  }

  void adapt_last(GraphProto& graph, const NodeAttributes& attributes, const Products::Use& use) {
    const NamedAdapter& adapter = *adapters_[use.matrix];
    const Name product = model_.names.fresh();
    const Name result = std::exchange(graph.nodes.back().outputs[0], product);
    Name x = graph.nodes.back().inputs[0];
    const auto multiply = [&](Name w) {
      x = graph.add("MatMul", {x, use.is_backward ? w : graph.add("Transpose", {w})});
    };
    if (attributes.flag("transA")) x = graph.add("Transpose", {x});
    if (use.dtype != DType::f32) x = graph.cast(x, DType::f32);
    multiply(use.is_backward ? adapter.up_name : adapter.down_name);
    if (const double scale = adapter.scale * attributes.real("alpha", 1); scale != 1) {
      const Constant factor = Constant::of(from_reals(DType::f32, {}, {&scale, 1}));
      x = graph.add("Mul", {x, initializer(adapter.down_name + "/scale", factor)});
    }
    multiply(use.is_backward ? adapter.down_name : adapter.up_name);
    if (use.dtype != DType::f32) x = graph.cast(x, use.dtype);
    graph.add("Add", {product, x}, {}, result);
  }

  ModelProto& model_;
  const Products& products_;
  std::vector<const NamedAdapter*> adapters_;  // For each matrix.
};

}  // namespace

Products find_products(const Body& main) { return ProductFinder().find(main); }

void add_adapters(ModelProto& model, const Body& main, const Products& products,
                  std::span<const NamedAdapter> adapters) {
  AdapterWriter(model, products, adapters).visit(main, model.graph);
  prune(model);
}

}  // namespace rabbet::onnx
