// Cutting, joining and parsing strings.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rabbet::cli {

// Removes the prefix, if `text` has it.
bool skip(std::string_view& text, std::string_view prefix);
std::string_view trimmed(std::string_view text);
// The pieces between any of the separators, trimmed.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
std::string joined(std::span<const std::string> items, std::string_view separator = ", ");
std::string lower_case(std::string_view text);
// "4.096E+03" becomes "4096". With fewer digits it may have been rounded, and stays as it is.
std::string without_exponent(std::string_view text);
// Numbers or fractions between commas, such as "1/255" or "[0.485, 0.456, 0.406]".
std::optional<std::vector<double>> parse_numbers(std::string_view text);

}  // namespace rabbet::cli
