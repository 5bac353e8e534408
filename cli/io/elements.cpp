#include "io/elements.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "io/messages.h"
#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

// As pandas, R, databases and spreadsheets write them. "nan" is read as a number.
constexpr std::array<std::string_view, 7> kMissing{"", "na", "n/a", "#n/a", "<na>", "null", "none"};

template <class T>
bool parse_all(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

// Half a step above the type's largest number: from here on, it rounds to infinity.
double overflow_of(DType dtype) {
  if (dtype == DType::f16) return 0x1.ffep15;
  if (dtype == DType::bf16) return 0x1.ffp127;
  return dtype == DType::f32 ? 0x1.ffffffp127 : HUGE_VAL;
}

}  // namespace

std::optional<double> parse_real_cell(std::string_view text) {
  double value = 0;
  const bool has_plus = text.starts_with('+') && !text.starts_with("+-");
  if (parse_all(text.substr(has_plus ? 1 : 0), value)) return value;
  const std::string word = lower_case(text);
  if (word == "true" || word == "false") return word == "true";
  if (std::ranges::count(kMissing, word) > 0) return NAN;
  return std::nullopt;
}

Elements::Elements(DType dtype, Quantization quantization)
    : dtype_(dtype), quantization_(std::move(quantization)) {
  if (dtype != DType::string && !is_readable(dtype))
    stop("{} can be used only through .npy and .npz files", name_of(dtype));
}

bool Elements::add(std::string_view text) {
  if (dtype_ != DType::string)
    return is_readable_float(dtype_) || is_quantized() ? add_real(text) : add_integer(text);
  strings_.emplace_back(text);
  return true;
}

bool Elements::add_real(std::string_view text) {
  const std::optional<double> value = parse_real_cell(text);
  if (!value) return false;
  reals_.push_back(*value);
  return std::isfinite(*value) ? std::abs(*value) < overflow_of(dtype_) : !is_quantized();
}

bool Elements::add_integer(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "false") text = word == "true" ? "1" : "0";
  const bool negative = !skip(text, "+") && skip(text, "-");
  const std::string digits = without_exponent(text);
  text = digits;
  // pandas writes 3 as "3.0" once its column has had a gap.
  const size_t point = text.find('.');
  if (point != text.npos && text.find_first_not_of('0', point + 1) == text.npos)
    text = text.substr(0, point);
  const bool is_signed = name_of(dtype_).starts_with("int");
  const size_t bits = dtype_ == DType::boolean ? 1 : 8 * size_of(dtype_) - is_signed;
  const uint64_t highest = UINT64_MAX >> (64 - bits), lowest = is_signed ? highest + 1 : 0;
  uint64_t magnitude = 0;
  if (!parse_all(text, magnitude) || magnitude > (negative ? lowest : highest)) return false;
  const uint64_t value = negative ? -magnitude : magnitude;
  integers_.append(reinterpret_cast<const char*>(&value), size_of(dtype_));
  return true;
}

std::string Elements::expected() const {
  if (dtype_ == DType::string) return "a string";
  if (dtype_ == DType::boolean) return "true, false, 1 or 0";
  if (is_quantized()) return "a finite number";
  if (is_readable_float(dtype_)) return fmt::format("a number that fits {}", name_of(dtype_));
  return fmt::format("all the digits of a whole number that fits {}", name_of(dtype_));
}

Tensor Elements::take(Shape shape) {
  if (!reals_.empty()) return from_numbers(reals_, dtype_, std::move(shape), quantization_);
  Tensor tensor(dtype_, std::move(shape));
  if (dtype_ == DType::string) {
    std::ranges::move(strings_, tensor.as<std::string>().begin());
  } else {
    std::ranges::copy(integers_, static_cast<char*>(tensor.data()));
  }
  return tensor;
}

}  // namespace rabbet::cli
