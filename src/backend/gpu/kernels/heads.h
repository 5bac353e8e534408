// Attention with no matrix of scores: keys come in chunks, and each query keeps a running `peak`
// score, the `total` of exp(score - peak), and the values weighted likewise.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

class Heads {
 public:
  Heads(Writer& k, const Attention& op) : op(op), k_(k), shape_(k.result().shape) {}
  Heads(Writer& k, const CacheAttention& cached);
  // Once the new rows have been written.
  Heads(Writer& k, const CacheStep& step);

  const Attention op;  // For a cache, what the two have in common.

  // The queries, keys or values: 0, 1 or 2.
  ValueId value(size_t operand) const;
  int64_t sources() const { return k_.operand_shape(1)[1]; }
  // The most keys that a query sees.
  int64_t window() const;
  int64_t queries() const { return shape_[2]; }
  int64_t key_size() const { return k_.operand_shape(0)[3]; }
  int64_t value_size() const { return shape_[3]; }
  int64_t tiles(int64_t size) const { return shape_[0] * shape_[1] * ceil_div(queries(), size); }

  // Declares which queries `tile` has: QUERIES of them from `top`, in one `batch` and `head`.
  // They see the keys from `begin` to `end`.
  void locate(std::string_view tile);
  // A part of that: declares the `length` of the keys of `batch`, and the `slot` that they lie in.
  void find_keys();

  // Whether keys that all the queries' causal masks hide are left out after `inspect_skipped`.
  // Those of a cache always are.
  bool inspects() const { return op.causal && !op.has_mask && !cached_; }

  // Declares `odd`: whether this thread finds a key or value after `end` that may give NaN even
  // when hidden. If any thread does, nothing may be left out.
  void inspect_skipped(int64_t threads);
  // Does both for a group of so many threads, through local memory, and moves `end` accordingly.
  void keep_odd_keys(int64_t threads);
  // Declares `small`, a factor for all weights. It keeps huge values from overflowing before a
  // later peak takes their weight away.
  void declare_small(std::string_view type);

  // Operand 0, 1 or 2, at `query` or `key`, and `feature`.
  Point point(size_t operand, int64_t width, const std::string& guard = "") const;
  Point result(int64_t width) const { return {shape_, point(0, width).coordinates, width}; }

  // Whether the product of `query` and `key` counts, and what is added to it.
  struct ScoreMask {
    std::string chosen, bias;
  };
  ScoreMask masking();
  // The mask's part of that, where they are `inside`.
  std::string given_bias();

  // Writes `sum` times `share`, which is 1 / the total weight. Where a guard takes a softmax for 0,
  // values that are not finite still give NaN.
  void write(int64_t width, std::string_view sum);

 private:
  Point score_point() const;

  Writer& k_;
  const Shape& shape_;
  bool cached_ = false, has_slots_ = false;
  int64_t window_ = 0;
};

// Tiles in local memory. False, with nothing written, if they do not suit the device or the sizes.
bool write_in_local_memory(Writer& k, Heads& heads);
// The skeleton for every device and type.
void write_plain(Writer& k, Heads& heads);

}  // namespace rabbet::gpu
