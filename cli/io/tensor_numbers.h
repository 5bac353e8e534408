// Tensors' elements as real numbers.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet::cli {

// False for the types of under 16 bits that NumPy lacks, which are only stored and loaded.
bool is_readable(DType dtype);
bool is_float(DType dtype);

// Dequantized, if there is a quantization.
std::vector<double> to_numbers(const Tensor& tensor, const Quantization& quantization = {});
// Quantized if there is a quantization; rounded and saturated for an integer type.
Tensor from_numbers(std::span<const double> numbers, DType dtype, Shape shape,
                    const Quantization& quantization = {});

}  // namespace rabbet::cli
