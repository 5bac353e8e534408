#include "language/tokenizer/normal_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/watch.h"
#include "language/tokenizer/unicode_tables.h"
#include "text/utf8.h"

namespace rabbet::tokenizing {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

constexpr size_t kLongestDecomposition = 18;  // Of U+FDFA.

bool is_left_alone(char32_t point) {
  const auto* range = std::ranges::lower_bound(kNotNormalized, point, {}, &CharacterRange::last);
  return range != std::end(kNotNormalized) && range->first <= point;
}

void append_decomposed(CodePoints& points, char32_t point, NormalForm form) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatible ? UTF8PROC_COMPAT : 0));
  std::array<utf8proc_int32_t, kLongestDecomposition> parts{};
  const auto count = utf8proc_decompose_char(point, parts.data(), parts.size(), options, nullptr);
  points.insert(points.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own sort is quadratic in the length of a run of marks.
void order_marks(CodePoints& points) {
  const auto rank = [](auto point) { return utf8proc_get_property(point)->combining_class; };
  for (auto first = points.begin(); first != points.end();) {
    const auto end = std::ranges::find(first + 1, points.end(), 0, rank);
    if (end - first > 1) std::ranges::stable_sort(first, end, {}, rank);
    first = end;
  }
}

void move_to_text(CodePoints& points, NormalForm form, std::string& text) {
  order_marks(points);
  if (form.composed) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    points.resize(utf8proc_normalize_utf32(points.data(), points.size(), options));
  }
  for (const auto point : points) append_utf8(text, point);
  points.clear();
}

}  // namespace

std::string in_normal_form(std::string_view text, NormalForm form) {
  if (is_ascii(text)) return std::string(text);
  std::string result;
  CodePoints points;
  Pace pace;
  while (!text.empty()) {
    pace();
    const std::string_view character = first_character(text);
    text.remove_prefix(character.size());
    const char32_t point = code_point(character);
    // Nothing composes with an ASCII character that follows it.
    if (is_ascii(character) || is_left_alone(point)) move_to_text(points, form, result);
    if (is_left_alone(point)) {
      result += character;
    } else {
      append_decomposed(points, point, form);
    }
  }
  move_to_text(points, form, result);
  return result;
}

}  // namespace rabbet::tokenizing
