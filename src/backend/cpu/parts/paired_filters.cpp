#include "backend/cpu/parts/paired_filters.h"

namespace rabbet::cpu {
namespace {

// Balancing a row pays only for so many columns, and finishing a sum only for such a depth.
constexpr int64_t kLeastPairedColumns = 64, kLeastPairedDepth = 48;
// A block of deeper rows would take too much scratch.
constexpr int64_t kMostPairedDepth = 4096;
// Larger filters mostly meet one row at a time, and balancing them would only delay that.
constexpr int64_t kMostPairedWeights = 1 << 23;
// A window is read a pixel at a time.
constexpr int64_t kLeastPairedChannels = 16;

int64_t earlier_bytes(int64_t rows) { return rows * gemm().panel * 4; }

}  // namespace

bool suits_pairs(const Convolution& c, const Stage& stage) {
  const int64_t channels = c.input.back();
  return has_spare_adders() && c.filters && c.groups == 1 && channels % 2 == 0 &&
         channels >= kLeastPairedChannels && c.depth() >= kLeastPairedDepth &&
         c.depth() <= kMostPairedDepth && c.columns() >= kLeastPairedColumns &&
         c.depth() * c.columns() <= kMostPairedWeights &&
         (!stage.frugal || c.window.size.empty()) && packed_element_bytes(c.filters) == 4;
}

BalanceLayout::BalanceLayout(int64_t depth, int64_t columns)
    : depth_(depth),
      columns_(columns),
      units_(packed_size(depth, columns)),
      pairs_(units_ + packed_size(1, columns)),
      gains_(pairs_ + packed_size(1, columns)),
      verdict_(gains_ + depth + gemm().lanes) {}

Balance BalanceLayout::find(const void* panels) const {
  auto* floats = static_cast<float*>(const_cast<void*>(panels));
  return {floats + units_, floats + pairs_, floats + gains_};
}

bool BalanceLayout::is_balanced(const void* panels) const {
  return static_cast<const float*>(panels)[verdict_] != 0;
}

void BalanceLayout::balance(void* panels) const {
  auto* floats = static_cast<float*>(panels);
  std::vector<float> room(depth_ * gemm().lanes);
  if (pairs().balance_columns(floats, depth_, columns_, find(panels), room.data()))
    floats[verdict_] = 1;
}

int64_t PairedRows::scratch_bytes(int64_t rows, int64_t depth, bool in_place) {
  return earlier_bytes(rows) + (in_place ? 0 : rows * round_up(depth, kLineFloats) * 4);
}

void PairedRows::balance(std::byte* scratch, const FloatProduct& product, bool in_place,
                         const Balance& filters) {
  balance_ = filters;
  earlier_ = reinterpret_cast<float*>(scratch);
  if (in_place) {
    for (int64_t i = 0; i < product.rows; ++i) rows_[i] = const_cast<float*>(product.a[i]);
  } else {
    list_addresses(static_cast<void*>(rows_), scratch + earlier_bytes(product.rows), product.rows,
                   round_up(product.depth, kLineFloats) * 4);
  }
  const int64_t run = product.offsets != nullptr ? product.run : product.depth;
  plain_ = pairs().balance_rows(
      {product.rows, product.depth, run, product.a, product.offsets, rows_, filters.gains}, found_);
}

void PairedRows::multiply(FloatProduct product) const {
  const int64_t rows = product.rows;
  PairedProduct paired{found_, balance_.units + product.c_shift, balance_.pairs + product.c_shift,
                       earlier_};
  product.a = rows_;
  if (plain_ == 0 || plain_ == rows) return pairs().multiply(product, paired);
  // Each kind of row has its own tiles.
  const float *a[kMostBlockRows], *residual[kMostBlockRows];
  float* c[kMostBlockRows];
  RowBalance found[kMostBlockRows];
  paired.rows = found;
  for (const bool plain : {false, true}) {
    FloatProduct part = product;
    part.rows = 0;
    part.a = a;
    part.c = c;
    if (product.residual != nullptr) part.residual = residual;
    for (int64_t i = 0; i < rows; ++i) {
      if ((found_[i].unit == 0) != plain) continue;
      a[part.rows] = rows_[i];
      c[part.rows] = product.c[i];
      if (product.residual != nullptr) residual[part.rows] = product.residual[i];
      found[part.rows++] = found_[i];
    }
    pairs().multiply(part, paired);
  }
}

}  // namespace rabbet::cpu
