// A node's attributes, by name and kind.
#pragma once

#include "base/error.h"
#include "formats/onnx/model.h"

namespace rabbet::onnx {

// Those without a fallback are required.
class NodeAttributes {
 public:
  explicit NodeAttributes(const SourceNode& node) : node(node), opset(node.opset) {}

  bool has(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string_view string(std::string_view name, std::string_view fallback = "") const;
  // Lists are empty if absent.
  const Dims& integers(std::string_view name) const;
  const std::vector<double>& reals(std::string_view name) const;
  const std::vector<std::string>& strings(std::string_view name) const;
  // The first of these lists or tensors that has elements, or else that the node has, as a vector.
  Tensor list(std::initializer_list<std::string_view> names, StringTable& strings) const;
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

  const SourceNode& node;
  const int64_t opset;

 protected:
  const Attribute* find(std::string_view name, Attribute::Kind kind) const;

 private:
  const Attribute& find_or_empty(std::string_view name, Attribute::Kind kind) const;
  const Attribute* find_one(std::string_view name, Attribute::Kind kind, bool required) const;
  size_t find_choice(std::string_view name, std::span<const std::string_view> options) const;
};

const Attribute* find_attribute(std::span<const Attribute> attributes, std::string_view name);
// Without a table, text gives uint8, with a zero between the strings of a list.
Tensor to_tensor(const Attribute& attribute, StringTable* table = nullptr);

}  // namespace rabbet::onnx
