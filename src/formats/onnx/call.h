// What an operator's lowering sees of its node.
#pragma once

#include "formats/onnx/attributes.h"
#include "formats/onnx/sequence.h"

namespace rabbet::onnx {

// keys[K], and values[K] for one map or [N,K] for a sequence of them.
struct Mapping {
  Value keys, values;
};

// What a name stands for: a tensor, a sequence, maps, or none of them, as an absent input or an
// empty optional.
struct AnyValue {
  AnyValue(Value tensor = {}) : tensor(tensor) {}
  explicit AnyValue(Sequence elements);
  explicit AnyValue(Mapping maps) : maps(maps) {}

  bool is_empty() const { return !tensor && !sequence && !maps.keys; }

  Value tensor;
  std::shared_ptr<const Sequence> sequence;
  Mapping maps;
};

// Results that the node does not ask for may be left off the end.
struct Results : SmallVector<AnyValue, 1> {
  Results(Value value) : Results(AnyValue(value)) {}
  Results(const AnyValue& item) : SmallVector(1, item) {}
  Results(std::initializer_list<Value> values) : SmallVector(values.begin(), values.end()) {}
  Results(const Values& values) : SmallVector(values.begin(), values.end()) {}
  Results(const ValueList& values) : SmallVector(values.begin(), values.end()) {}
  Results(const std::vector<AnyValue>& items) : SmallVector(items.begin(), items.end()) {}
};

struct Walk;

class Call : public NodeAttributes {
 public:
  Call(Walk& walk, const SourceNode& node);

  // Inputs.
  size_t size() const { return node.inputs.size(); }
  Value operator[](size_t input) const;  // Fails unless it is a tensor.
  Value optional(size_t input) const;
  Values tensors(size_t first = 0) const;
  const Sequence& sequence(size_t input) const;
  Mapping mapping(size_t input) const;  // Fails unless it is one map.
  const AnyValue& any(size_t input) const;
  // The one element of an input that decides a shape or a branch.
  Extent need_integer(size_t input) const;
  // Refuses the node if it has this input.
  void without(size_t input, std::string_view name) const;

  bool wants(size_t output) const;

  Value tensor(std::string_view attribute) const;  // May be absent.
  using NodeAttributes::integers;
  // A list that is an attribute in older opsets and an input in newer ones.
  Extents integers(std::string_view name, size_t input) const;

  const Body& body() const;  // The one that the node stands in.
  // Lowers one of the node's graphs in place.
  std::vector<AnyValue> inline_graph(const Body& body, std::span<const AnyValue> inputs) const;
  std::vector<AnyValue> captured_by(const Body& body) const;
  // Keeps these over the ends of segments until this node is lowered; sequences, only until the
  // next call.
  void keep(std::span<const AnyValue> items) const;

  Builder& builder;

 private:
  Walk& walk_;
};

}  // namespace rabbet::onnx
