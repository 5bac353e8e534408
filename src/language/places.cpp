#include "language/places.h"

#include <algorithm>

namespace rabbet::language {
namespace {

int64_t common_start(std::span<const int32_t> a, std::span<const int32_t> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

Places::Places(const Pass& pass, int64_t count, int64_t least_copy)
    : pass_(pass), least_copy_(least_copy), places_(count) {
  for (int64_t i = 0; i < count; ++i) places_[i].index = i;
}

// A start that lies elsewhere can be copied, so the question is only what may be lost. That is
// nothing, or else an answer to this very prompt's start, or else what has lain unused the longest.
Places::Place& Places::choose(std::span<const int32_t> prompt) {
  Place* best = nullptr;
  int64_t best_rank = 0;
  for (Place& place : places_) {
    if (place.is_busy) continue;
    const int64_t kept = common_start(place.held(), prompt), lost = place.length - kept;
    const bool goes_on = lost == 0 || (kept >= place.prompt_size && lost <= kept);
    const int64_t rank = goes_on ? kept : -place.left_at - 1;
    if (best && rank <= best_rank) continue;
    best = &place;
    best_rank = rank;
  }
  return *best;
}

Places::Place& Places::prepare(std::span<const int32_t> prompt) {
  std::vector<int32_t> tokens(prompt.begin(), prompt.end());
  Place& place = choose(prompt);
  place.length = common_start(place.held(), prompt.first(prompt.size() - 1));
  place.tokens = std::move(tokens);
  place.prompt_size = std::ssize(prompt);
  catch_up(place);
  return place;
}

void Places::catch_up(Place& place) {
  const auto wanted = std::span(place.tokens).first(place.tokens.size() - 1);
  int64_t source = 0, longest = 0;
  for (const Place& other : places_) {
    const int64_t common = common_start(other.held(), wanted);
    if (common <= longest) continue;
    source = other.index;
    longest = common;
  }
  if (longest - place.length < least_copy_) return;
  pass_.copy(place.index, source, place.length, longest);
  place.length = longest;
}

void Places::leave(Place& place) {
  place.is_busy = false;
  place.left_at = ++now_;
}

}  // namespace rabbet::language
