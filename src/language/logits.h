// Loops over a whole row of logits, a vector at a time: a vocabulary may have 262,144 tokens.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace rabbet::language {

using Logits = std::span<const float>;

constexpr float kNever = -std::numeric_limits<float>::infinity();

// The first of the largest, or -1 if there is a NaN or the largest is infinite.
int32_t likeliest(Logits logits);
// The same, but it fails in place of -1.
int32_t expect_likeliest(Logits logits);

// These take only logits that have a likeliest, and never give a token whose logit is -inf.

// At most `count`, the likeliest first.
std::vector<int32_t> likeliest_few(Logits logits, int64_t count);
// In the order of their ids.
std::vector<int32_t> tokens_from(Logits logits, float floor);

// A token's weight is exp((logit - largest) / temperature).
double total_weight(Logits logits, float largest, double temperature);
// The first token at which the running weight passes this share of the total.
int32_t token_at_share(Logits logits, float largest, double temperature, double share);

// Adds -inf where bit id % 8 of byte id / 8 is not set.
void apply_mask(std::span<float> logits, std::span<const uint8_t> mask);

}  // namespace rabbet::language
