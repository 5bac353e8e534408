// Messages, and names and numbers as people read them.
#pragma once

#include <fmt/core.h>

#include <optional>

#include <rabbet/tensor.hpp>

namespace rabbet::cli {

template <class... Args>
[[noreturn]] void stop(fmt::format_string<const Args&...> text, const Args&... args) {
  throw Error(Error::Kind::argument, fmt::vformat(text, fmt::make_format_args(args...)));
}

// Fails if `what` grows to more than the limit unpacked_bytes allows for a file of that size.
void check_unpacked(std::string_view what, double bytes, size_t file_bytes, int64_t limit);

// Writes "rabbet: " and the message to standard error.
void complain(std::string_view message);

// With control characters escaped, so that a name from a file cannot steer the terminal.
std::string printable(std::string_view text);
std::string joined(std::span<const std::string> items, std::string_view separator = ", ");
std::string shape_text(const Shape& shape);
std::string shape_text(const TensorInfo& info);
std::string size_text(int64_t bytes);

std::string_view trimmed(std::string_view text);
// The pieces between any of the separators, trimmed.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
std::string lower_case(std::string_view text);
// Numbers or fractions between commas, such as "1/255" or "[0.485, 0.456, 0.406]".
std::optional<std::vector<double>> parse_numbers(std::string_view text);

}  // namespace rabbet::cli
