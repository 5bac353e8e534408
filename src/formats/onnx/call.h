// What an operator's lowering sees of its node.
#pragma once

#include "base/error.h"
#include "formats/onnx/model.h"
#include "formats/onnx/sequence.h"

namespace rabbet::onnx {

// What a name stands for: a tensor, a sequence, or neither, as an absent input or an empty
// optional.
struct AnyValue {
  AnyValue(Value tensor = {}) : tensor(tensor) {}
  explicit AnyValue(Sequence elements);

  Value tensor;
  std::shared_ptr<const Sequence> sequence;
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

class Call {
 public:
  Call(Walk& walk, const SourceNode& node);

  // Inputs.
  size_t size() const { return node.inputs.size(); }
  Value operator[](size_t input) const;  // Fails unless it is a tensor.
  Value optional(size_t input) const;
  Values tensors(size_t first = 0) const;
  const Sequence& sequence(size_t input) const;
  const AnyValue& any(size_t input) const;
  // The one element of an input that decides a shape or a branch.
  Extent need_integer(size_t input) const;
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
  // A string that must be one of `options`; the first is the default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> options) const {
    return options.begin()[find_choice(name, options)];
  }
  // The same, where each string stands with its meaning.
  template <class Meaning>
  Meaning choice(std::string_view name,
                 std::initializer_list<std::pair<std::string_view, Meaning>> options) const {
    SmallVector<std::string_view> words;
    for (const auto& option : options) words.push_back(option.first);
    return options.begin()[find_choice(name, words)].second;
  }
  // A list that is an attribute in older opsets and an input in newer ones.
  Extents integers(std::string_view name, size_t input) const;

  // Lowers one of the node's graphs in place.
  std::vector<AnyValue> inline_graph(const Body& body, std::span<const AnyValue> inputs) const;
  std::vector<AnyValue> captured_by(const Body& body) const;
  // Keeps these over the ends of segments until this node is lowered; sequences, only until the
  // next call.
  void keep(std::span<const AnyValue> items) const;

  Builder& builder;
  const SourceNode& node;
  const int64_t opset;

 private:
  const Attribute* find(std::string_view name, Attribute::Kind kind) const;
  const Attribute* find_one(std::string_view name, Attribute::Kind kind, bool required) const;
  size_t find_choice(std::string_view name, std::span<const std::string_view> options) const;

  Walk& walk_;
};

const Attribute* find_attribute(std::span<const Attribute> attributes, std::string_view name);
// Text gives uint8, with a zero between the strings of a list.
Tensor to_tensor(const Attribute& attribute);

}  // namespace rabbet::onnx
