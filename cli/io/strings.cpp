#include "io/strings.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace rabbet::cli {
namespace {

double parse_number(std::string_view text) {
  text = trimmed(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? value : NAN;
}

}  // namespace

std::string joined(std::span<const std::string> items, std::string_view separator) {
  std::string text;
  for (const std::string& item : items) {
    if (&item != items.data()) text += separator;
    text += item;
  }
  return text;
}

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0, end = 0; end != text.npos; start = end + 1) {
    end = text.find_first_of(separators, start);
    pieces.push_back(trimmed(text.substr(start, end - start)));
  }
  return pieces;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::optional<std::vector<double>> parse_numbers(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<double> numbers;
  for (const std::string_view item : split(text, ",")) {
    const size_t slash = item.find('/');
    const double divisor = slash == item.npos ? 1 : parse_number(item.substr(slash + 1));
    numbers.push_back(parse_number(item.substr(0, slash)) / divisor);
    if (!std::isfinite(numbers.back())) return std::nullopt;
  }
  return numbers;
}

}  // namespace rabbet::cli
