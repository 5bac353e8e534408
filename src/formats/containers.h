// How an input or output that is more than one array crosses the edge of a graph: as two tensors.
// The first has the port's own position, and the second ones follow all others, in their order.
//
//   port       first                          second
//   sequence   all elements, as one vector    int64: for each run of like elements, how many they
//                                             are, their rank and their extents
//   map(s)     the values                     the keys
//   optional   as its element; an array       as its element; for an array, an empty vector
//
// An empty optional is absent as an input, and as an output has a scalar for its second.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet {

inline bool is_container(const TensorInfo& info) {
  return info.kind != Tensor::Kind::array || info.is_optional;
}

}  // namespace rabbet
