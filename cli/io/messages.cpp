#include "io/messages.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace rabbet::cli {
namespace {

std::string escaped(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    const bool control = (code < ' ' || code == 0x7f) && kept.find(c) == kept.npos;
    result += control ? fmt::format("\\x{:02x}", code) : std::string(1, c);
  }
  return result;
}

double parse_number(std::string_view text) {
  text = trimmed(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? value : NAN;
}

}  // namespace

void check_unpacked(std::string_view what, double bytes, size_t file_bytes, int64_t limit) {
  if (bytes <= static_cast<double>(limit) + 4 * static_cast<double>(file_bytes)) return;
  stop(
      "{} unpacks to {:.0f} bytes, past the limit unpacked_bytes={}; raise it with --limit "
      "unpacked_bytes=N",
      what, bytes, limit);
}

void complain(std::string_view message) {
  std::fputs(fmt::format("rabbet: {}\n", escaped(message, "\n")).c_str(), stderr);
}

std::string printable(std::string_view text) { return escaped(text, ""); }

std::string joined(std::span<const std::string> items, std::string_view separator) {
  std::string text;
  for (const std::string& item : items) {
    if (&item != items.data()) text += separator;
    text += item;
  }
  return text;
}

std::string shape_text(const Shape& shape) {
  std::vector<std::string> axes(shape.size());
  std::transform(shape.begin(), shape.end(), axes.begin(),
                 [](int64_t n) { return std::to_string(n); });
  return "[" + joined(axes) + "]";
}

std::string shape_text(const TensorInfo& info) {
  std::vector<std::string> axes;
  axes.reserve(info.shape.size());
  for (const auto& [extent, name] : info.shape) {
    axes.push_back(extent >= 0 ? std::to_string(extent) : name.empty() ? "?" : name);
  }
  return info.has_rank ? "[" + joined(axes) + "]" : "of any rank";
}

std::string size_text(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  if (bytes < 1024 * 1024) return fmt::format("{:.1f} KiB", bytes / 1024.0);
  return fmt::format("{:.2f} MiB", bytes / (1024.0 * 1024.0));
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
