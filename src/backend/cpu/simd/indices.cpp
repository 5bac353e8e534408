#include "backend/cpu/simd/indices.h"

#include <bit>

#include "backend/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace rabbet::cpu::RABBET_ISA {
namespace {

template <class T>
int64_t take_indices(const void* indices, int64_t count, int64_t extent, int32_t* taken) {
  constexpr hn::ScalableTag<T> kGiven;
  constexpr hn::RebindToUnsigned<decltype(kGiven)> kWhole;
  constexpr hn::Rebind<uint32_t, decltype(kGiven)> kTaken;
  constexpr int64_t kEach = hn::MaxLanes(kGiven);
  const auto limit = hn::Set(kGiven, static_cast<T>(extent));
  int64_t i = 0;
  for (; i + kEach <= count; i += kEach) {
    const auto given = hn::LoadU(kGiven, static_cast<const T*>(indices) + i);
    const auto some = hn::BitCast(kWhole, given + hn::And(hn::BroadcastSignBit(given), limit));
    if (!hn::AllTrue(kWhole, some < hn::BitCast(kWhole, limit))) break;
    auto* to = reinterpret_cast<uint32_t*>(taken + i);
    if constexpr (sizeof(T) == 4) {
      hn::StoreU(some, kTaken, to);
    } else {
      hn::StoreU(hn::TruncateTo(kTaken, some), kTaken, to);
    }
  }
  return i;
}

void spread_places(int32_t* places, int64_t count, int64_t stride, int64_t first, int64_t step) {
  const auto all = [](int64_t n) HWY_ATTR { return hn::Set(kI, static_cast<int32_t>(n)); };
  I offsets = hn::Iota(kI, 0) * all(step) + all(first);
  for (int64_t i = 0; i < count; i += kLanes, offsets += all(kLanes * step)) {
    auto* some = reinterpret_cast<float*>(places + i);
    const I spread = hn::BitCast(kI, load(some, count - i)) * all(stride) + offsets;
    store(hn::BitCast(kF, spread), some, count - i);
  }
}

// A word of flags at a time, so that there are few branches to guess.
template <class T>
int64_t filter_beyond(const void* elements, int64_t count, const void* limit, bool above,
                      int32_t* positions) {
  constexpr hn::ScalableTag<T> kAll;
  constexpr int64_t kEach = hn::MaxLanes(kAll), kWord = 64;
  const T *x = static_cast<const T*>(elements), bar = *static_cast<const T*>(limit);
  const auto bars = hn::Set(kAll, bar);
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += kWord) {
    const int64_t n = std::min(kWord, count - first);
    uint64_t flags = 0;
    int64_t i = 0;
    for (; i + kEach <= n; i += kEach) {
      const auto some = hn::LoadU(kAll, x + first + i);
      const auto low = above ? bars : some, high = above ? some : bars;
      uint64_t bits = 0;
      if constexpr (std::is_floating_point_v<T>) {
        hn::StoreMaskBits(kAll, hn::Not(high <= low), reinterpret_cast<uint8_t*>(&bits));
      } else {
        hn::StoreMaskBits(kAll, low < high, reinterpret_cast<uint8_t*>(&bits));
      }
      flags |= bits << i;
    }
    for (; i < n; ++i)
      flags |= uint64_t{above ? !(x[first + i] <= bar) : !(bar <= x[first + i])} << i;
    for (; flags != 0; flags &= flags - 1)
      positions[found++] = static_cast<int32_t>(first + std::countr_zero(flags));
  }
  return found;
}

Indices::Filter filter_of(DType dtype) {
  using enum DType;
  if (dtype == f32) return filter_beyond<float>;
  if (dtype == f64) return filter_beyond<double>;
  if (dtype == i32) return filter_beyond<int32_t>;
  if (dtype == i64) return filter_beyond<int64_t>;
  if (dtype == i16) return filter_beyond<int16_t>;
  if (dtype == i8) return filter_beyond<int8_t>;
  return dtype == u8 ? filter_beyond<uint8_t> : nullptr;
}

// A key's rank counts the earlier ones that are no larger, and the later ones that are smaller.
void count_ranks(const int64_t* keys, int64_t count, int64_t* ranks) {
  constexpr hn::ScalableTag<int64_t> kKeys;
  constexpr int64_t kEach = hn::MaxLanes(kKeys);
  for (int64_t first = 0; first < count; first += kEach) {
    const auto own = hn::LoadU(kKeys, keys + first), places = hn::Iota(kKeys, first);
    // All earlier ones are counted to begin with, and true is -1.
    auto larger = places, smaller = hn::Zero(kKeys);
    int64_t j = 0;
    for (; j < first; ++j) larger += hn::VecFromMask(kKeys, own < hn::Set(kKeys, keys[j]));
    for (; j < std::min(count, first + kEach); ++j) {
      const auto other = hn::Set(kKeys, keys[j]), place = hn::Set(kKeys, j);
      larger += hn::VecFromMask(kKeys, hn::And(own < other, place < places));
      smaller += hn::VecFromMask(kKeys, hn::And(other < own, places < place));
    }
    for (; j < count; ++j) smaller += hn::VecFromMask(kKeys, hn::Set(kKeys, keys[j]) < own);
    hn::StoreU(larger - smaller, kKeys, ranks + first);
  }
}

}  // namespace

const Indices kIndices{.take_int32 = take_indices<int32_t>,
                       .take_int64 = take_indices<int64_t>,
                       .spread = spread_places,
                       .filter_of = filter_of,
                       .count_ranks = count_ranks};

}  // namespace rabbet::cpu::RABBET_ISA
HWY_AFTER_NAMESPACE();
