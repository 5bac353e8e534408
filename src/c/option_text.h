// The values of options, which the C interface takes as text.
#pragma once

#include <charconv>

#include "base/error.h"

namespace rabbet::c {

template <class T>
T number(std::string_view key, std::string_view text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || text.starts_with('-')) {
    fail(Error::Kind::argument, "{}: expected a {}, found '{}'", key,
         std::is_integral_v<T> ? "whole number" : "positive number", text);
  }
  return value;
}

inline std::string_view either(std::string_view key, std::string_view text, std::string_view first,
                               std::string_view second) {
  if (text != first && text != second) {
    fail(Error::Kind::argument, "{}: expected {} or {}, found '{}'", key, first, second, text);
  }
  return text;
}

}  // namespace rabbet::c
