// Tensors' elements as real numbers.
#pragma once

#include <array>

#include <rabbet/tensor.hpp>

namespace rabbet::cli {

// The others, of under 16 bits and unknown to NumPy, are only stored and loaded.
inline constexpr std::array kReadableTypes{
    DType::f32, DType::f16, DType::bf16, DType::f64, DType::i8,  DType::u8,     DType::i16,
    DType::u16, DType::i32, DType::u32,  DType::i64, DType::u64, DType::boolean};
bool is_readable(DType dtype);
bool is_readable_float(DType dtype);

// Dequantized, if there is a quantization.
std::vector<double> to_numbers(const Tensor& tensor, const Quantization& quantization = {});
// Quantized if there is a quantization; rounded and saturated for an integer type.
Tensor from_numbers(std::span<const double> numbers, DType dtype, Shape shape,
                    const Quantization& quantization = {});

}  // namespace rabbet::cli
