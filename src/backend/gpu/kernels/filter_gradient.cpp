// A FilterGradient has few results and long sums, so it is mostly made in pieces (column_sums.h).
#include "backend/gpu/kernels/column_sums.h"
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"
#include "backend/gpu/kernels/product.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kPartialSumsOfUnit = 24 << 10;  // It bounds the scratch.
// In the time of one product: a second launch, and storing a partial sum and loading it again.
constexpr double kLaunchTime = 3e5, kPartialSumTime = 48;
constexpr int64_t kMostTapsOfThread = 9;

// With the number of pieces that is likely to be fastest.
ProductWriter split_gradient(Writer& k) {
  ProductWriter product(k);
  const int64_t results = k.result().size();
  const int64_t most = std::min(kPartialSumsOfUnit * k.limits.units / results, product.channels);
  int64_t best = 1;
  double least = time_of_tiles(k, product);
  for (int64_t pieces = 2; pieces <= most; pieces += 1 + pieces / 16) {
    product.split_sums(pieces);
    const double time = time_of_tiles(k, product) + kLaunchTime +
                        kPartialSumTime * static_cast<double>(product.pieces * results) /
                            static_cast<double>(k.limits.units);
    if (time >= least) continue;
    least = time;
    best = pieces;
  }
  product.split_sums(best);
  return product;
}

void write_tiles(Writer& k, const ProductWriter& product) {
  if (!write_in_local_memory(k, product)) write_in_registers(k, product);
}

bool has_depthwise_filters(const Writer& k, const FilterGradient& op) {
  const Shape& filters = k.result().shape;
  return filters.size() > 2 && filters[0] == op.groups && filters.back() == 1;
}

// A thread has as many taps of its channels as fit its registers.
int64_t taps_of_thread(const FilterGradient& op) {
  int64_t taps = kMostTapsOfThread;
  while (count(op.window.size) % taps != 0) --taps;
  return taps;
}

ColumnSums depthwise_sums(Writer& k, const FilterGradient& op) {
  const int64_t taps = taps_of_thread(op);
  return {k,
          op.groups,
          widest(op.groups, kFloats),
          count(k.operand_shape(1)) / op.groups,
          taps,
          count(op.window.size) / taps};
}

void write_depthwise_pieces(Writer& k, const FilterGradient& op) {
  const ColumnSums sums = depthwise_sums(k, op);
  const Shape& dy = k.operand_shape(1);
  const int64_t last = std::ssize(dy) - 1;
  const Coordinate column{"column", {last}};
  sums.open_terms("depthwise_filter_gradient");
  const std::string slope = k.read(k.operand(1), {dy, {{"term", iota(last)}, column}, sums.width});
  k.text("EACH(i, SUMS) {\nconst int row = term, tap = set * SUMS + i;");
  Point in = window_point(k, op.window, k.operand_shape(0), dy);
  in.coordinates.push_back(column);
  in.width = sums.width;
  k.line("EACH(j, WIDTH) sum[i][j] = mad(inside ? {} : 0, {}, sum[i][j]);\n}}",
         k.read(k.operand(0), in), slope);
  sums.open_totals();
  const Point out{k.result().shape,
                  {{"column", {0}}, {"(set * SUMS + which)", axes_between(1, last)}},
                  sums.width,
                  "",
                  0};
  write_partial_sum(k, sums.pieces, out, "total[j]");
  k.close();
}

}  // namespace

void write_prelude(Writer& k, const FilterGradient& op) {
  if (has_depthwise_filters(k, op)) return write_depthwise_pieces(k, op);
  if (const ProductWriter product = split_gradient(k); product.is_partial())
    write_tiles(k, product);
}

void write(Writer& k, const FilterGradient& op) {
  if (has_depthwise_filters(k, op)) return add_partial_sums(k, depthwise_sums(k, op).pieces);
  const ProductWriter product = split_gradient(k);
  product.is_partial() ? add_partial_sums(k, product.pieces) : write_tiles(k, product);
}

}  // namespace rabbet::gpu
