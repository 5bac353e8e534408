// What a trainer needs of a format: a model's weights by name, the same model with more of them,
// and a way to write it again. It chooses nothing.
#pragma once

#include "formats/source.h"

namespace rabbet {

// A float constant that is neither a batch norm's statistic nor decides a shape or a quantization.
struct NamedWeight {
  std::string name;
  // In the file's type and layout. Lowering gives this very constant to `Builder::constant`
  // wherever the weight is read, and no other tensor has its key.
  Constant constant;
  // The order of axes in which its reader takes it, such as a filter's with the channels last. It
  // may be empty.
  Dims order;
  // It is a number of a formula, such as an epsilon: only its whole name matches it.
  bool is_literal = false;
  // `with_adapters` or `with_classes` has made it.
  bool is_new = false;
};

// The weights w[rows,depth] of products x w', of any type and in any layout.
struct NamedMatrix {
  std::string name;
  int64_t rows, depth;
  bool is_head = false;  // It gives a language model's logits: "*" does not match it.
};

// It adds scale * (x down') up' to each product with a matrix.
struct Adapter {
  size_t matrix;
  Constant down, up;  // float32 [rank,depth] and [rows,rank], each with a key of its own.
  double scale;
};

class Tuning {
 public:
  // Gives a float32 [rows,depth] of fresh weights, with a key of its own.
  using Initializer = std::function<Constant(int64_t rows, int64_t depth)>;

  virtual ~Tuning() = default;

  // These give a source with a tuning of its own, which keeps alive all that it needs of this one.
  // Both can be applied, the classes first.
  virtual std::shared_ptr<const Source> with_adapters(std::span<const Adapter> adapters) const = 0;
  // The product that gives the first output gets so many rows, and its bias as many zeros. Fails
  // unless the model ends in one.
  virtual std::shared_ptr<const Source> with_classes(int64_t classes,
                                                     const Initializer& fresh) const = 0;

  // `trained` has an entry for each weight: empty, or its new elements, in its layout and as
  // float32 or float64. They are best loaded one at a time. `path` does not exist yet, and may
  // become a folder. Other files go beside it, with names that start as its own does.
  virtual void write(std::span<const Constant> trained, const std::string& path) const = 0;

  std::vector<NamedWeight> weights;  // No two have one name.
  std::vector<NamedMatrix> matrices;
};

}  // namespace rabbet
