// What an operator's lowering sees of its node.
#pragma once

#include "base/error.h"
#include "formats/onnx/model.h"
#include "ir/value_ops.h"

namespace rabbet::onnx {

using Values = std::vector<Value>;

// What a name stands for: a tensor, a sequence, or neither, as an absent input or an empty
// optional.
struct Item {
  Item(Value tensor = {}) : tensor(tensor) {}
  static Item sequence_of(Values elements);

  Value tensor;
  std::shared_ptr<const Values> sequence;
};

// Results that the node does not ask for may be left off the end.
struct Results : SmallVector<Item, 1> {
  Results(Value value) : Results(Item(value)) {}
  Results(const Item& item) : SmallVector(1, item) {}
  Results(std::initializer_list<Value> values) : SmallVector(values.begin(), values.end()) {}
  Results(const Values& values) : SmallVector(values.begin(), values.end()) {}
  Results(const ValueList& values) : SmallVector(values.begin(), values.end()) {}
  Results(const std::vector<Item>& items) : SmallVector(items.begin(), items.end()) {}
};

struct Frame;

class Call {
 public:
  Call(Frame& frame, const SourceNode& node);

  // Inputs.
  size_t size() const { return node.inputs.size(); }
  Value operator[](size_t input) const;  // Fails unless it is a tensor.
  Value optional(size_t input) const;
  Values tensors(size_t first = 0) const;
  const Values& sequence(size_t input) const;
  const Item& item(size_t input) const;
  // The one element of an input that decides a shape or a branch.
  int64_t need_integer(size_t input) const;
  // Refuses the node if it has this input.
  void without(size_t input, std::string_view name) const;

  bool wants(size_t output) const;

  // Attributes. Those without a fallback are required.
  bool has(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string_view string(std::string_view name, std::string_view fallback = "") const;
  // Lists are empty if absent.
  Dims integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> strings(std::string_view name) const;
  Value tensor(std::string_view name) const;  // May be absent.
  const Body& graph(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  // The position of a string among `options`; the first is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  // A list that is an attribute in older opsets and an input in newer ones.
  Dims integers(std::string_view name, size_t input) const;

  // Lowers one of the node's graphs in place.
  std::vector<Item> inline_graph(const Body& body, std::span<const Item> inputs) const;
  std::vector<Item> captured_by(const Body& body) const;
  // Keeps these over the ends of segments until this node is lowered; sequences, only until the
  // next call.
  void keep(std::span<const Item> items) const;

  Builder& builder;
  const SourceNode& node;
  const int64_t opset;

 private:
  const Attribute* find(std::string_view name, Attribute::Kind kind) const;
  const Attribute* find_one(std::string_view name, Attribute::Kind kind, bool required) const;

  Frame& frame_;
};

const Attribute* find_attribute(std::span<const Attribute> attributes, std::string_view name);
// Text gives uint8, with a zero between the strings of a list.
Tensor to_tensor(const Attribute& attribute);

}  // namespace rabbet::onnx
