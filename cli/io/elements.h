// Gathers a tensor's elements from the texts that spell them.
#pragma once

#include <optional>

#include <rabbet/tensor.hpp>

namespace rabbet::cli {

// With a decimal point. True and false are 1 and 0, and a missing value, such as "" or "NA", NaN.
std::optional<double> parse_real_cell(std::string_view text);

class Elements {
 public:
  // With a quantization, the texts are real numbers.
  explicit Elements(DType dtype, Quantization quantization = {});

  // False if the text is no value of the type. A string is taken as it is.
  [[nodiscard]] bool add(std::string_view text);
  // What `add` takes, for a message.
  std::string expected() const;
  // `shape` has as many elements as were added.
  Tensor take(Shape shape);

 private:
  bool add_real(std::string_view text);
  bool add_integer(std::string_view text);
  bool is_quantized() const { return !quantization_.scales.empty(); }

  DType dtype_;
  Quantization quantization_;
  std::vector<std::string> strings_;
  std::vector<double> reals_;
  std::string integers_;  // Their bytes, since a double does not hold all of 64 bits.
};

}  // namespace rabbet::cli
