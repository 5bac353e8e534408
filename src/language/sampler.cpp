#include "language/sampler.h"

#include <algorithm>
#include <cmath>

#include "language/logit_rules.h"

namespace rabbet::language {
namespace {

uint64_t fresh_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

Sampler::Sampler(const GenerateOptions& options)
    : options_(options), random_(options.seed ? *options.seed : fresh_seed()) {
  check_setting("temperature", options.temperature, options.temperature >= 0, "0 or more");
  check_setting("top_k", static_cast<double>(options.top_k), options.top_k >= 0, "0 or more");
  check_setting("top_p", options.top_p, options.top_p >= 0 && options.top_p <= 1, "0 to 1");
  check_setting("min_p", options.min_p, options.min_p >= 0 && options.min_p <= 1, "0 to 1");
  draw_anew();
}

// A double has 53 bits.
void Sampler::draw_anew() { draw_ = static_cast<double>(random_() >> 11) * 0x1p-53; }

Sampling Sampler::for_device() const {
  if (options_.temperature == 0) return {};
  // A device may flush denormals, of the temperature or of its reciprocal.
  return {.temperature = static_cast<float>(std::clamp(options_.temperature, 1e-30, 1e30)),
          .top_k = static_cast<float>(std::min<int64_t>(options_.top_k, 1 << 30)),
          .top_p = static_cast<float>(options_.top_p),
          .min_p = static_cast<float>(options_.min_p),
          .draw = std::min(static_cast<float>(draw_), std::nextafter(1.0F, 0.0F))};
}

int32_t Sampler::choose(Logits logits) const {
  const int32_t best = expect_likeliest(logits);
  if (options_.temperature == 0) return best;
  if (options_.top_k > 0 || options_.top_p < 1 || options_.min_p > 0) {
    return choose_among_likeliest(logits, logits[best]);
  }
  return token_at_share(logits, logits[best], options_.temperature, draw_);
}

// Top-p and min-p each keep a head of the same ranking, so min-p may come first, as long as top-p
// measures against the weight that was there before it.
int32_t Sampler::choose_among_likeliest(Logits logits, float largest) const {
  const double temperature = options_.temperature;
  const bool has_top_k = options_.top_k > 0 && options_.top_k < std::ssize(logits);
  double total = 0;
  float floor = 0;
  if (has_top_k) {
    floor = logits[likeliest_few(logits, options_.top_k).back()];
  } else {
    if (options_.top_p < 1) total = total_weight(logits, largest, temperature);
    // All the tokens that are lighter than this together weigh less than top-p leaves out.
    const double slight = (1 - options_.top_p) * total / static_cast<double>(logits.size());
    floor =
        static_cast<float>(largest + temperature * std::log(std::max(slight, options_.min_p) / 2));
  }

  std::vector<Candidate> candidates;
  for (const int32_t id : tokens_from(logits, floor)) {
    const float weight = std::exp(static_cast<float>((double{logits[id]} - largest) / temperature));
    if (has_top_k) total += weight;
    if (weight > 0 && weight >= options_.min_p) candidates.push_back({weight, id});
  }
  if (options_.top_p < 1) keep_top_p(candidates, total);

  double kept = 0, passed = 0;
  for (const Candidate& candidate : candidates) kept += candidate.weight;
  for (const Candidate& candidate : candidates) {
    passed += candidate.weight;
    if (passed > draw_ * kept) return candidate.id;
  }
  return candidates.back().id;
}

// Only the kept tokens are sorted: they come off a heap.
void Sampler::keep_top_p(std::vector<Candidate>& candidates, double total) const {
  const auto less_likely = [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight < b.weight : a.id > b.id;
  };
  std::ranges::make_heap(candidates, less_likely);
  auto first_kept = candidates.end();
  double kept_weight = 0;
  do {
    std::pop_heap(candidates.begin(), first_kept, less_likely);
    --first_kept;
    kept_weight += first_kept->weight;
  } while (first_kept != candidates.begin() && kept_weight < options_.top_p * total);
  candidates.erase(candidates.begin(), first_kept);
}

}  // namespace rabbet::language
