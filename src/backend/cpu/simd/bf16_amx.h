// The product of bfloat16 on AMX, two tiles of rows by a panel at a time. Tiles 0 to 3 are the
// sums; 4 and 5 hold rows of `a`, and 6 and 7 the halves of the panel.
#pragma once

#include <utility>

#include "backend/cpu/simd/amx.h"
#include "backend/cpu/simd/bf16_finish.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA::amx {

// The vectors finish at least so many rows between two steps of the tiles.
constexpr int64_t kLeastFinishedRows = 8;

// Cuts the rows into tiles. A tile starts at a row and takes in what lies within its reach, such as
// the next line of an image, whose gap gives sums that nothing reads.
struct RowTiles {
  explicit RowTiles(const Bf16Product& p) {
    for (int64_t row = 0; row < p.rows; ++count) {
      starts[count] = static_cast<int16_t>(row);
      const int64_t half = count % 2 * kSide;
      const std::byte* next = p.a[row];
      if (row + kSide <= p.rows && p.a[row + kSide - 1] == next + (kSide - 1) * p.pitch) {
        constexpr hn::FixedTag<uint8_t, kSide> kSlots;
        hn::StoreU(hn::Iota(kSlots, 0) + hn::Set(kSlots, static_cast<uint8_t>(half)), kSlots,
                   slots + row);
        row += kSide;
        continue;
      }
      for (int64_t slot = 0; slot < kSide && row < p.rows; ++slot, next += p.pitch) {
        if (p.a[row] == next) slots[row++] = static_cast<uint8_t>(half + slot);
      }
    }
    starts[count] = starts[count + 1] = static_cast<int16_t>(p.rows);
  }

  int64_t count = 0;
  int16_t starts[kMostBf16Rows + 2];
  uint8_t slots[kMostBf16Rows];
};

class Bf16Multiplier {
 public:
  explicit Bf16Multiplier(const Bf16Product& product) : p_(product), steps_(p_.depth / p_.step) {}

  void run() {
    Configuration shapes;
    shapes.bytes[4] = shapes.bytes[5] = static_cast<uint16_t>(2 * p_.step);
    shapes.rows[6] = shapes.rows[7] = static_cast<uint8_t>(p_.step / 2);
    configure(shapes);
    const RowTiles tiles(p_);
    block_.slots = tiles.slots;
    const int64_t pairs = (tiles.count + 1) / 2;
    if (p_.fetches) fetched_lines_ = (p_.step + pairs - 1) / pairs;
    finished_rows_ = std::max(kLeastFinishedRows, (2 * kSide + steps_ - 1) / steps_);
    for (int64_t column = 0; column < p_.columns; column += kBf16Panel) {
      const uint16_t* b = p_.b + column * p_.height;
      const bool wide = p_.columns - column > kSide;
      ahead_ = reinterpret_cast<const char*>(b + kBf16Panel * p_.height);
      if (pairs == 1) ahead_ = reinterpret_cast<const char*>(b) + stream_ahead_bytes();
      for (int64_t t = 0; t < tiles.count; t += 2) {
        const std::byte* upper = p_.a[tiles.starts[t]];
        if (t + 1 < tiles.count) {
          const std::byte* lower = p_.a[tiles.starts[t + 1]];
          wide ? sum<true, true>(upper, lower, b) : sum<true, false>(upper, lower, b);
        } else {
          wide ? sum<false, true>(upper, upper, b) : sum<false, false>(upper, upper, b);
        }
        block_.column = column;
        if (t == 0) finisher_ = finisher_of(p_, column);
        row_ = tiles.starts[t];
        end_ = tiles.starts[t + 2];
      }
    }
    finish(2 * kSide);
    release();
  }

 private:
  HWY_INLINE void finish(int64_t most) {
    if (row_ == end_) return;
    const int64_t first = std::exchange(row_, std::min(end_, row_ + most));
    finisher_(p_, block_, first, row_);
  }

  // Meanwhile the vectors finish the sums before these.
  template <bool kTall, bool kWide>
  HWY_INLINE void sum(const std::byte* upper, const std::byte* lower, const uint16_t* b) {
    constexpr int64_t kPitch = kWide ? 2 * kBytes : kBytes;
    const int64_t pitch = p_.pitch, step = p_.step;
    const int32_t* const offsets = p_.offsets;
    const int64_t lines = fetched_lines_;
    const char* ahead = ahead_;
    clear<0>();
    if (kWide) clear<1>();
    if (kTall) clear<2>();
    if (kTall && kWide) clear<3>();
    for (int64_t s = 0, steps = steps_; s < steps; ++s, b += step * kPitch / 4) {
      const int64_t offset = 2 * (offsets != nullptr ? offsets[s] : s * step);
      load<4>(upper + offset, pitch);
      load<6>(b, kPitch);
      accumulate_bf16<0, 4, 6>();
      if (kWide) load<7>(b + kBytes / 2, kPitch);
      if (kWide) accumulate_bf16<1, 4, 7>();
      if (kTall) load<5>(lower + offset, pitch);
      if (kTall) accumulate_bf16<2, 5, 6>();
      if (kTall && kWide) accumulate_bf16<3, 5, 7>();
      for (int64_t i = 0; i < lines; ++i, ahead += kBytes) __builtin_prefetch(ahead, 0, 2);
      finish(finished_rows_);
    }
    finish(2 * kSide);
    ahead_ = ahead;
    store<0>(block_.sums[0], sizeof block_.sums[0]);
    if (kWide) store<1>(block_.sums[0] + kSide, sizeof block_.sums[0]);
    if (kTall) store<2>(block_.sums[kSide], sizeof block_.sums[0]);
    if (kTall && kWide) store<3>(block_.sums[kSide] + kSide, sizeof block_.sums[0]);
  }

  Bf16Sums block_;
  const Bf16Product& p_;
  Bf16Finisher finisher_ = nullptr;
  int64_t steps_;
  int64_t finished_rows_ = 0, fetched_lines_ = 0;  // In each step.
  int64_t row_ = 0, end_ = 0;                      // What is left of `block_`.
  const char* ahead_ = nullptr;
};

}  // namespace rabbet::cpu::RABBET_ISA::amx
HWY_AFTER_NAMESPACE();
#endif
