// What the skeletons of a Projection share: how a record of weights is loaded and decoded, where a
// row's terms lie, and the way from sums to results.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

// Up to some number of rows, reading the weights takes longer than multiplying by them. The kernel
// then has time to prepare the rows itself.
bool has_many_rows(const Extents& x);

// How tensor cores take a row: as the sum of so many parts. With none, they would be too coarse.
struct CoreTerms {
  DType dtype = DType::f16;
  int64_t parts = 0;
};
CoreTerms core_terms(const Projection& op, DType weights, DType halves, const DeviceLimits& limits);

class ProjectionWriter {
 public:
  ProjectionWriter(Writer& k, const Projection& op);

  // Declares `Weights`, a lane's share of a record; `load_weights(record, lane)`; `weight(w, pair,
  // j)`; and RECORD, in words. Gives the name of the words of all records.
  std::string declare_weights();
  // For tensor cores: `two_weights(w, pair)`.
  void declare_pairs();

  // These use the kernel's `part`, `row` and `term`.
  Point input(int64_t width, const std::string& guard) const;
  Point gain(int64_t width, const std::string& guard) const;
  bool is_normed() const { return op.scaling == Projection::Scaling::norm; }

  // The results that a tile gives a row.
  int64_t tile_results() const { return op.gate ? SpanLayout::kTile / 2 : SpanLayout::kTile; }
  int64_t results() const { return k_.result().shape.back(); }
  // At `row` and `column`.
  Point result(int64_t width) const;
  // Writes that point. The statement `sum` adds to total[which][j] the sums of `line` of the
  // group's tiles, and `own` is `column` less the group's first. With a norm, `squares` is the
  // row's sum.
  void write_result(const Point& point, std::string_view sum);

  const Projection& op;
  const SpanLayout layout;
  const int64_t parts, rows;
  const CoreTerms terms;

 private:
  std::string codes_of_pair() const;
  std::string factor(int64_t kind) const;

  Writer& k_;
};

// For every device and type.
void write_in_registers(Writer& k, ProjectionWriter& projection);

}  // namespace rabbet::gpu
