#include "base/radix_sort.h"

#include <algorithm>
#include <utility>

#include "base/watch.h"

namespace rabbet {
namespace {

constexpr int kDigitBits = 8;
// Fewer take less time to insert than the counts of digits take to clear.
constexpr size_t kLeastForDigits = 48;

void sort_by_insertion(std::span<Keyed> list) {
  for (size_t i = 1; i < list.size(); ++i) {
    const Keyed next = list[i];
    size_t place = i;
    for (; place > 0 && next.key < list[place - 1].key; --place) list[place] = list[place - 1];
    list[place] = next;
  }
}

// Can be cancelled.
void for_each_keyed(std::span<const Keyed> list, auto visit) {
  constexpr size_t kBetweenChecks = 1 << 18;
  for (size_t first = 0; first < list.size(); first += kBetweenChecks) {
    if (first > 0) check_watch();
    for (const Keyed& each : list.subspan(first, std::min(kBetweenChecks, list.size() - first)))
      visit(each);
  }
}

}  // namespace

void sort_by_key(std::span<Keyed> list, Keyed* spare) {
  if (list.size() < kLeastForDigits) return sort_by_insertion(list);
  // Only the bits in which keys differ from the lowest take a pass.
  int64_t lowest = INT64_MAX;
  uint64_t used = 0;
  const auto above = [&](const Keyed& each) { return static_cast<uint64_t>(each.key) - lowest; };
  for_each_keyed(list, [&](const Keyed& each) { lowest = std::min(lowest, each.key); });
  for_each_keyed(list, [&](const Keyed& each) { used |= above(each); });
  std::span<Keyed> from = list, to(spare, list.size());
  for (int shift = std::countr_zero(used); shift < 64 && used >> shift != 0; shift += kDigitBits) {
    const auto digit = [shift, lowest](const Keyed& each) {
      return (static_cast<uint64_t>(each.key) - lowest) >> shift & ((1 << kDigitBits) - 1);
    };
    size_t places[1 << kDigitBits] = {}, passed = 0;
    for_each_keyed(from, [&](const Keyed& each) { ++places[digit(each)]; });
    for (size_t& place : places) passed += std::exchange(place, passed);
    for_each_keyed(from,
                   [&, out = to.data()](const Keyed& each) { out[places[digit(each)]++] = each; });
    std::swap(from, to);
  }
  if (from.data() != list.data()) std::ranges::copy(from, list.begin());
}

}  // namespace rabbet
