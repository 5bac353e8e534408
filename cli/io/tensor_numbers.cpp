#include "io/tensor_numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/small_float.h"
#include "io/messages.h"

namespace rabbet::cli {
namespace {

template <SmallFloat kFormat>
struct TwoByteFloat {
  uint16_t code;

  explicit TwoByteFloat(double value) : code(encode_float<kFormat>(value)) {}
  explicit operator double() const { return decode_float<kFormat>(code); }
};

// Calls `use` with the elements as a span of their C++ type.
template <class Use>
void with_elements(const Tensor& tensor, Use use) {
  switch (tensor.dtype()) {
    case DType::f32:
      return use(tensor.as<float>());
    case DType::f16:
      return use(tensor.as<TwoByteFloat<kFloat16>>());
    case DType::bf16:
      return use(tensor.as<TwoByteFloat<kBFloat16>>());
    case DType::f64:
      return use(tensor.as<double>());
    case DType::i8:
      return use(tensor.as<int8_t>());
    case DType::u8:
    case DType::boolean:
      return use(tensor.as<uint8_t>());
    case DType::i16:
      return use(tensor.as<int16_t>());
    case DType::u16:
      return use(tensor.as<uint16_t>());
    case DType::i32:
      return use(tensor.as<int32_t>());
    case DType::u32:
      return use(tensor.as<uint32_t>());
    case DType::i64:
      return use(tensor.as<int64_t>());
    case DType::u64:
      return use(tensor.as<uint64_t>());
    default:
      stop("{} can be used only through .npy and .npz files", name_of(tensor.dtype()));
  }
}

// Calls `use(index, scale, zero_point)` for each element of a quantized tensor.
template <class Use>
void for_each_scale(const Tensor& tensor, const Quantization& quantization, Use use) {
  const auto& [scales, zero_points, axis] = quantization;
  int64_t inner = 1;
  for (size_t i = axis + 1; i < tensor.shape().size(); ++i) inner *= tensor.shape()[i];
  for (int64_t i = 0; !scales.empty() && i < tensor.size(); ++i) {
    use(i, scales[i / inner % scales.size()], zero_points[i / inner % zero_points.size()]);
  }
}

template <class T>
T narrowed(double value) {
  if constexpr (std::is_integral_v<T>) {
    constexpr T kLeast = std::numeric_limits<T>::min(), kMost = std::numeric_limits<T>::max();
    if (value >= static_cast<double>(kMost)) return kMost;
    return static_cast<T>(std::fmax(std::nearbyint(value), kLeast));
  } else {
    return static_cast<T>(value);
  }
}

}  // namespace

bool is_readable(DType dtype) { return std::ranges::count(kReadableTypes, dtype) > 0; }

bool is_readable_float(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f64;
}

std::vector<double> to_numbers(const Tensor& tensor, const Quantization& quantization) {
  std::vector<double> numbers;
  numbers.reserve(tensor.size());
  with_elements(tensor, [&](auto elements) {
    for (const auto element : elements) numbers.push_back(static_cast<double>(element));
  });
  for_each_scale(tensor, quantization, [&](int64_t i, double scale, int64_t zero_point) {
    numbers[i] = (numbers[i] - zero_point) * scale;
  });
  return numbers;
}

Tensor from_numbers(std::span<const double> numbers, DType dtype, Shape shape,
                    const Quantization& quantization) {
  Tensor tensor(dtype, std::move(shape));
  std::vector<double> stored(numbers.begin(), numbers.end());
  for_each_scale(tensor, quantization, [&](int64_t i, double scale, int64_t zero_point) {
    stored[i] = std::nearbyint(stored[i] / scale) + zero_point;
  });
  with_elements(tensor, [&]<class T>(std::span<T> elements) {
    std::transform(stored.begin(), stored.end(), elements.begin(), narrowed<T>);
  });
  return tensor;
}

}  // namespace rabbet::cli
