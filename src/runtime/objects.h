// Strings, sequences and maps, between the caller's form and the tensors of a graph.
#pragma once

#include "base/string_table.h"

namespace rabbet {

// As formats/containers.h has them. For a plain array there is no second.
struct Halves {
  Tensor first, second;
};

// Fails unless `input` is of the kind and the types that `info` declares.
Halves take_apart(const Tensor& input, const TensorInfo& info, StringTable& strings);
// `Tensor()` for an empty optional.
Tensor put_together(const Halves& output, const TensorInfo& info, const StringTable& strings);

}  // namespace rabbet
