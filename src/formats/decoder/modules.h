// Takes a network's modules out of the tensors of a file, and checks their shapes.
#pragma once

#include "formats/named_tensors.h"
#include "formats/source.h"
#include "ir/value_ops.h"

namespace rabbet::decoder {

// A LoRA adapter. It adds scale * (x down') up' to the product with a matrix.
struct LowRank {
  // What follows a module's name in those of its adapter's tensors.
  static constexpr const char *kDownName = ".lora_A.weight", *kUpName = ".lora_B.weight";

  explicit operator bool() const { return static_cast<bool>(down); }
  // What it adds. `rows` is `up` as floats, with its rows in any order.
  Value product(Value x, Value rows) const;

  Constant down, up;  // Floats [rank,depth] and [rows,rank]; both are empty if it is absent.
  double scale = 1;
};

// A matrix or a norm, named as the file names its tensors. Its weight is empty if it is absent.
struct Module {
  explicit operator bool() const { return static_cast<bool>(weight.data); }

  std::string name;
  StoredTensor weight, bias;
  LowRank adapter;
};

Value as_floats(Builder& builder, const Constant& numbers);
// The others are not widened.
Value rows_as_floats(const Constant& table, Value indices);
// True if two matrices have the same type and elements.
bool are_twins(const StoredTensor& a, const StoredTensor& b);
// Takes it out of `left`. Fails if it is missing or has another shape.
StoredTensor take_tensor(TensorsByName& left, const std::string& name, const Shape& shape);

class Modules {
 public:
  explicit Modules(TensorsByName stored) : left_(std::move(stored)) {}

  bool has(const std::string& module) const { return left_.contains(module + ".weight"); }
  // Fails if a tensor is missing or has another shape. `kind` must outlive this.
  Module take(std::string_view kind, const std::string& name, const Shape& shape,
              bool biased = false);
  // For a module without tensors of its own.
  void count_use(std::string_view kind, const std::string& name);
  // The modules by their kinds. Fails if a tensor is left over.
  std::vector<OperatorUse> finish(std::string_view architecture);

 private:
  TensorsByName left_;
  std::map<std::string_view, OperatorUse> uses_;
};

}  // namespace rabbet::decoder
