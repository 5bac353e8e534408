#pragma once

#include <fmt/core.h>

#include <rabbet/tensor.hpp>

namespace rabbet {

[[noreturn]] void throw_error(Error::Kind kind, fmt::string_view text, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(Error::Kind kind, fmt::format_string<const Args&...> text,
                       const Args&... args) {
  throw_error(kind, text, fmt::make_format_args(args...));
}

// The model contradicts itself.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> text, const Args&... args) {
  throw_error(Error::Kind::model, text, fmt::make_format_args(args...));
}

// The model may be valid, but we do not understand it.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> text, const Args&... args) {
  throw_error(Error::Kind::unsupported, text, fmt::make_format_args(args...));
}

}  // namespace rabbet
