#include "language/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace rabbet {
namespace {

constexpr float kInfiniteLogit = std::numeric_limits<float>::infinity();

void check_setting(std::string_view name, double value, bool valid, std::string_view expected) {
  if (valid && std::isfinite(value)) return;
  fail(Error::Kind::argument, "{}: expected {}, found {}", name, expected, value);
}

uint64_t fresh_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

// The first of the largest.
int32_t likeliest(std::span<const float> logits) {
  int32_t best = -1;
  float largest = -kInfiniteLogit;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] <= largest) continue;
    largest = logits[id];
    if (!std::isfinite(largest)) fail("cannot choose a token: the logit of {} is {}", id, largest);
    best = id;
  }
  if (best < 0) fail("cannot choose a token: every logit is -inf");
  return best;
}

}  // namespace

Sampler::Sampler(const GenerateOptions& options)
    : options_(options), random_(options.seed ? *options.seed : fresh_seed()) {
  const double penalty = options.repetition_penalty, temperature = options.temperature;
  check_setting("repetition_penalty", penalty, penalty > 0, "more than 0");
  check_setting("temperature", temperature, temperature >= 0, "0 or more");
  check_setting("top_k", static_cast<double>(options.top_k), options.top_k >= 0, "0 or more");
  check_setting("top_p", options.top_p, options.top_p >= 0 && options.top_p <= 1, "0 to 1");
  check_setting("min_p", options.min_p, options.min_p >= 0 && options.min_p <= 1, "0 to 1");
}

void Sampler::note(int32_t id) {
  if (options_.repetition_penalty != 1) seen_.insert(id);
}

int32_t Sampler::choose(std::span<float> logits) {
  const auto penalty = static_cast<float>(options_.repetition_penalty);
  for (const int32_t id : seen_) {
    logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
  const int32_t best = likeliest(logits);
  if (options_.temperature == 0) return best;

  // Top-p and min-p each keep a head of the same ranking, so min-p may come first, as long as top-p
  // measures against the weight that was there before it.
  const float floor = top_k_floor(logits);
  const double largest = logits[best];
  double total_weight = 0;
  candidates_.clear();
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] < floor) continue;
    const float weight =
        std::exp(static_cast<float>((logits[id] - largest) / options_.temperature));
    total_weight += weight;
    if (weight > 0 && weight >= options_.min_p) candidates_.push_back({weight, id});
  }
  if (options_.top_p < 1) keep_top_p(total_weight);
  return draw();
}

float Sampler::top_k_floor(std::span<const float> logits) const {
  if (options_.top_k == 0 || options_.top_k >= std::ssize(logits)) return -kInfiniteLogit;
  std::vector<float> top(options_.top_k);
  std::partial_sort_copy(logits.begin(), logits.end(), top.begin(), top.end(), std::greater());
  return top.back();
}

// Only the kept tokens are sorted: they come off a heap.
void Sampler::keep_top_p(double total_weight) {
  const auto less_likely = [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight < b.weight : a.id > b.id;
  };
  std::ranges::make_heap(candidates_, less_likely);
  auto first_kept = candidates_.end();
  double kept_weight = 0;
  do {
    std::pop_heap(candidates_.begin(), first_kept, less_likely);
    --first_kept;
    kept_weight += first_kept->weight;
  } while (first_kept != candidates_.begin() && kept_weight < options_.top_p * total_weight);
  candidates_.erase(candidates_.begin(), first_kept);
}

int32_t Sampler::draw() {
  double total_weight = 0;
  for (const Candidate& candidate : candidates_) total_weight += candidate.weight;
  // A double has 53 bits.
  const double target = static_cast<double>(random_() >> 11) * 0x1p-53 * total_weight;
  double passed = 0;
  for (const Candidate& candidate : candidates_) {
    passed += candidate.weight;
    if (passed > target) return candidate.id;
  }
  return candidates_.back().id;
}

}  // namespace rabbet
