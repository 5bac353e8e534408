// Takes a network's modules out of the tensors of a file, and checks their shapes.
#pragma once

#include "formats/named_tensors.h"
#include "formats/source.h"

namespace rabbet::decoder {

// A matrix or a norm, named as the file names its tensors. Its weight is empty if it is absent.
struct Module {
  explicit operator bool() const { return static_cast<bool>(weight.data); }

  std::string name;
  StoredTensor weight, bias;
};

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
  StoredTensor take_tensor(const std::string& name, const Shape& shape);

  TensorsByName left_;
  std::map<std::string_view, OperatorUse> uses_;
};

}  // namespace rabbet::decoder
