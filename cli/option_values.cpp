#include "option_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "io/messages.h"
#include "io/strings.h"

namespace rabbet::cli {
namespace {

[[noreturn]] void misuse(std::string_view option, std::string_view expected,
                         std::string_view found) {
  throw UsageError(fmt::format("{}: expected {}, found '{}'", option, expected, found));
}

// Negative unless all of the text is a whole number.
int64_t whole_number(std::string_view text) {
  int64_t value = -1;
  const char* end = text.data() + text.size();
  return std::from_chars(text.begin(), end, value).ptr == end ? value : -1;
}

bool is_backend(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  const bool numbered = name == "opencl" || name == "cuda";
  return name == text ? numbered || name == "cpu" || name == "reference"
                      : numbered && whole_number(text.substr(name.size() + 1)) >= 0;
}

}  // namespace

int64_t parse_bytes(std::string_view option, std::string_view text) {
  double number = -1;
  const char* end = text.data() + text.size();
  std::string unit = lower_case(trimmed({std::from_chars(text.begin(), end, number).ptr, end}));
  if (unit.ends_with('b')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit.back() == 'i';
  const size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  const double bytes = number * std::pow(binary ? 1024 : 1000, power);
  if (!(bytes >= 0 && bytes < 0x1p63) || unit.size() != (power > 0) + size_t{binary} ||
      (binary && !power)) {
    misuse(option, "bytes, such as 50331648 or 48MiB", text);
  }
  return static_cast<int64_t>(bytes);
}

void parse_limit(std::string_view text, Limits& limits) {
  const size_t at = text.find('=');
  if (at == text.npos) misuse("--limit", "NAME=N, such as nodes=2000000", text);
  try {
    limits.set(text.substr(0, at), parse_bytes("--limit", text.substr(at + 1)));
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

double parse_seconds(std::string_view option, std::string_view text) {
  const auto numbers = parse_numbers(text);
  if (!numbers || numbers->size() != 1 || !(numbers->front() >= 0)) {
    misuse(option, "seconds, such as 10 or 0.5", text);
  }
  return numbers->front();
}

int parse_count(std::string_view option, std::string_view text) {
  const int64_t count = whole_number(text);
  if (count < 1 || count > std::numeric_limits<int>::max())
    misuse(option, "a whole number from 1 up", text);
  return static_cast<int>(count);
}

int parse_whole(std::string_view option, std::string_view text) {
  const int64_t number = whole_number(text);
  if (number < 0 || number > std::numeric_limits<int>::max())
    misuse(option, "a whole number from 0 up", text);
  return static_cast<int>(number);
}

double parse_real(std::string_view option, std::string_view text, std::string_view expected,
                  bool (*is_valid)(double)) {
  double number = -1;
  const bool is_whole_text = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
  if (!is_whole_text || !std::isfinite(number) || number < 0 || !is_valid(number)) {
    misuse(option, expected, text);
  }
  return number;
}

std::string parse_choice(std::string_view option, std::string_view choices, std::string_view text) {
  std::string choice = lower_case(text);
  if (std::ranges::count(split(choices, "|"), choice) == 0) misuse(option, choices, text);
  return choice;
}

uint64_t parse_seed(std::string_view text) {
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seed);
  if (error != std::errc() || end != text.end())
    misuse("--seed", "a whole number from 0 to 2^64 - 1", text);
  return seed;
}

std::vector<double> parse_list(std::string_view option, std::string_view text) {
  const auto numbers = parse_numbers(text);
  if (!numbers)
    misuse(option, "a number, a fraction such as 1/255, or one for each channel between commas",
           text);
  return *numbers;
}

std::pair<std::string, Shape> parse_named_shape(std::string_view text) {
  const size_t equals = text.rfind('=');
  Shape shape;
  for (const std::string_view extent : split(text.substr(equals + 1), "x,"))
    shape.push_back(whole_number(extent));
  if (equals + 1 == text.size()) shape.clear();
  if (equals == text.npos ||
      std::any_of(shape.begin(), shape.end(), [](int64_t n) { return n < 0; })) {
    misuse("--shape", "NAME=1x3x224x224 for an input, or NAME=128 for an axis", text);
  }
  return {std::string(text.substr(0, equals)), shape};
}

std::string parse_backend(std::string_view text) {
  const auto items = split(text, ",");
  if (text != "auto" && !std::all_of(items.begin(), items.end(), is_backend)) {
    misuse("--backend", "cpu, opencl[:N], cuda[:N], reference, a list of them, or auto", text);
  }
  return std::string(text);
}

std::pair<std::string, std::string> parse_pin(std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == text.npos || !is_backend(text.substr(equals + 1))) {
    misuse("--pin", "NODE=BACKEND or TYPE=BACKEND, such as Softmax=cpu", text);
  }
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

}  // namespace rabbet::cli
