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

std::string without_exponent(std::string_view text) {
  std::string number = lower_case(text);
  // R writes 100000 as "1e+05".
  if (number.size() == 5 && number.substr(1, 3) == "e+0" &&
      std::isdigit(static_cast<unsigned char>(number[4])))
    return number[0] + std::string(number[4] - '0', '0');
  const size_t mark = number.find("e+");
  if (mark == number.npos || mark < 2 || (number[1] != '.' && number[1] != ',')) return number;
  size_t shift = 0;
  const char* end = number.data() + number.size();
  const auto read = std::from_chars(&number[mark + 2], end, shift);
  if (read.ec != std::errc() || read.ptr != end || shift > mark - 2) return number;
  const bool whole = number.find_first_not_of('0', 2 + shift) == mark;
  return whole ? number[0] + number.substr(2, shift) : number;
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
