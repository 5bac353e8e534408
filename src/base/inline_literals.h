// Precompiled into the sources that are built for size.
#pragma once

#include <string_view>

// GCC's estimate misses that a literal's length is a constant. So it would call this constructor in
// thousands of places, and pass each result through the stack.
#if defined(__GLIBCXX__) && !defined(__clang__)
extern template __attribute__((always_inline)) std::basic_string_view<char>::basic_string_view(
    const char*) noexcept;
#endif
