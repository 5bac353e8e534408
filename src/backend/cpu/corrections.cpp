#include "backend/cpu/corrections.h"

#include <algorithm>
#include <bit>

namespace rabbet::cpu {
namespace {

// Codes 0 to 2 stand for exact - near + 1, counted in the floats' bits.
constexpr uint32_t kFar = 3;

}  // namespace

Corrections::Corrections(const Tensor& near, const Tensor& exact) : codes_((near.size() + 3) / 4) {
  const std::span from = near.as<const float>(), to = exact.as<const float>();
  for (size_t i = 0; i < from.size(); ++i) {
    const auto bits = std::bit_cast<uint32_t>(to[i]);
    const uint32_t code = std::min(bits - std::bit_cast<uint32_t>(from[i]) + 1, kFar);
    if (code == kFar) far_.push_back(bits);
    codes_[i / 4] |= code << i % 4 * 2;
  }
  far_.shrink_to_fit();
}

void Corrections::apply(const Tensor& near) const {
  const std::span elements = near.as<float>();
  auto next = far_.begin();
  for (size_t i = 0; i < elements.size(); ++i) {
    const uint32_t code = codes_[i / 4] >> i % 4 * 2 & 3;
    elements[i] = std::bit_cast<float>(
        code == kFar ? *next++ : std::bit_cast<uint32_t>(elements[i]) + code - 1);
  }
}

}  // namespace rabbet::cpu
