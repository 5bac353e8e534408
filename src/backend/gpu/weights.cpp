#include "backend/gpu/weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/small_float.h"
#include "ir/slices.h"

namespace rabbet::gpu {
namespace {

// Turns floats into halves, which then fill the first half of their memory. Activations are mostly
// of one sign, so a sum suffers from the total of its weights' errors: a weight that is close to a
// tie rounds whichever way brings that total back toward zero.
template <SmallFloat kHalf>
void narrow(std::byte* elements, const Packing& packing) {
  // A weight moves by at most an eighth of a half's step, and only within the normal range.
  constexpr float kLeeway = binary64::power_of_two(-4 - kHalf.mantissa);
  constexpr float kSmallest = binary64::power_of_two(1 - kHalf.bias);
  constexpr float kLargest = decode_float<kHalf>(kHalf.largest_code() - 1);
  std::vector<float> totals(packing.sum_stride);
  for (int64_t i = 0; i < packing.size;) {
    for (float& total : totals) {
      float exact = 0;
      std::memcpy(&exact, elements + 4 * i, sizeof exact);
      const float size = std::abs(exact);
      const bool normal = size > kSmallest && size < kLargest;
      const float leeway = normal ? size * kLeeway : 0;
      const uint16_t bits = encode_float<kHalf>(exact - std::clamp(total, -leeway, leeway));
      if (normal) total += static_cast<float>(decode_float<kHalf>(bits)) - exact;
      std::memcpy(elements + 2 * i++, &bits, sizeof bits);
    }
  }
}

// Leaves in the first half of the floats the digits that fit a half, and puts the rest after it.
void split_remainders(float* elements, int64_t half_size, DType halves) {
  const uint32_t digits = halves == DType::f16 ? 0xffffe000 : 0xffff0000;
  for (int64_t i = 0; i < half_size; ++i) {
    const auto kept = std::bit_cast<float>(std::bit_cast<uint32_t>(elements[i]) & digits);
    elements[half_size + i] = std::isfinite(kept) ? elements[i] - kept : 0;
    elements[i] = kept;
  }
}

}  // namespace

std::shared_ptr<const std::byte> pack(const Constant& constant, const Packing& packing) {
  const Type& type = constant.type();
  const Constant::Strided source = constant.view();
  const bool has_gaps = packing.size != type.size();
  if (packing.dtype == type.dtype && !has_gaps && is_dense(type.shape, packing.strides) &&
      is_dense(type.shape, source.strides)) {
    return {source.owner, source.data};
  }
  const size_t bytes = packing.size * size_of(type.dtype);
  const std::shared_ptr<std::byte> packed = allocate(bytes);
  if (has_gaps) std::memset(packed.get(), 0, bytes);
  copy_strided(packed.get(), packing.strides, source.data, source.strides, type.shape,
               size_of(type.dtype));
  if (packing.remainders)
    split_remainders(reinterpret_cast<float*>(packed.get()), packing.size / 2, packing.dtype);
  if (packing.dtype != type.dtype) {
    (packing.dtype == DType::f16 ? narrow<kFloat16> : narrow<kBFloat16>)(packed.get(), packing);
  }
  return packed;
}

void hand_over(const Constant& constant, const Packing& packing,
               const std::shared_ptr<const DeviceWeight>& weight) {
  const Type& type = constant.type();
  if (packing.dtype != type.dtype || packing.remainders || !comes_from_copy(constant)) return;
  const auto read_back = [type, strides = packing.strides, weight] {
    const std::shared_ptr<std::byte> packed = allocate(weight->bytes);
    weight->memory->space.download(packed.get(), *weight->memory, weight->bytes);
    const Tensor elements(type.dtype, type.shape);
    copy_strided(elements.data(), dense_strides(type.shape), packed.get(), strides, type.shape,
                 size_of(type.dtype));
    return elements;
  };
  rabbet::hand_over(constant, Constant::decoded(type, read_back));
}

}  // namespace rabbet::gpu
