// How much a model may ask for. Past a limit, loading or running fails with Error::Kind::limit.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet {

struct RABBET_EXPORT Limits {
  /// Levels of subgraphs and functions. Each level takes some stack.
  int64_t nesting = 100;
  /// Axes of a tensor.
  int64_t rank = 64;
  /// Nodes, once functions are inlined and loops unrolled.
  int64_t nodes = 1'000'000;
  /// Bytes of one tensor.
  int64_t tensor_bytes = int64_t{16} << 30;
  /// Bytes of the constants that are computed for a plan, beyond 64 times the model's files.
  int64_t folded_bytes = int64_t{1} << 30;
  /// Bytes that an archive unpacks to, beyond 4 times its own size.
  int64_t unpacked_bytes = int64_t{1} << 30;

  /// Sets the field of that name. Fails if there is none, or if `value` is not positive.
  void set(std::string_view name, int64_t value);
};

}  // namespace rabbet
