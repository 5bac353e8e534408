// Attention with no matrix of scores: keys come in chunks, and each query keeps a running `peak`
// score, the `total` of exp(score - peak), and the values weighted likewise.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

class Heads {
 public:
  Heads(Writer& k, const Attention& op) : k_(k), op_(op), shape_(k.result().shape) {}

  int64_t queries() const { return shape_[2]; }
  int64_t key_size() const { return k_.operand_shape(0)[3]; }
  int64_t value_size() const { return shape_[3]; }
  int64_t tiles(int64_t size) const { return shape_[0] * shape_[1] * ceil_div(queries(), size); }

  // Declares which queries `tile` has: QUERIES of them from `top`, in one `batch` and `head`.
  // They see the keys before `end`.
  void locate(std::string_view tile);

  // Whether keys that all the queries' causal masks hide are left out.
  bool skips() const { return op_.causal && !op_.has_mask; }

  // Declares `odd`: whether this thread finds a key or value after `end` that may give NaN even
  // when hidden. If any thread does, nothing may be left out.
  void inspect_skipped(int64_t threads);

  // Operand 0, 1 or 2, at `query` or `key`, and `feature`.
  Point point(size_t operand, int64_t width, const std::string& guard = "") const;
  Point result(int64_t width) const { return {shape_, point(0, width).coordinates, width}; }

  // Whether the product of `query` and `key` counts, and what is added to it.
  struct ScoreMask {
    std::string chosen, bias;
  };
  ScoreMask masking();

  // Writes `sum` times `share`, which is 1 / the total weight. Where a guard takes a softmax for 0,
  // values that are not finite still give NaN.
  void write(int64_t width, std::string_view sum);

 private:
  Writer& k_;
  const Attention& op_;
  const Shape& shape_;
};

}  // namespace rabbet::gpu
