#include "language/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstring>
#include <exception>
#include <limits>

#include "base/error.h"
#include "base/watch.h"
#include "language/tokenizer/pattern_dialect.h"
#include "text/utf8.h"

namespace rabbet::tokenizing {
namespace {

// Real patterns have a few hundred bytes, and take up to 40 steps for a byte of text.
constexpr size_t kLongestPattern = 4096;
constexpr int64_t kStepsPerByte = 256;
// For backtracking into a repeated group, which real patterns do not have.
constexpr uint32_t kHeapKiB = 64 << 10;

// Counts the items that are tried and the bytes that are passed. PCRE2's own limit holds for one
// match alone and does not count bytes, so it would let quadratic work through.
struct Effort {
  static int on_item(pcre2_callout_block* block, void* data) {
    Effort& effort = *static_cast<Effort*>(data);
    const auto position = static_cast<int64_t>(block->current_position);
    const int64_t steps = 1 + std::abs(position - effort.position);
    effort.position = position;
    effort.steps_left -= steps;
    try {
      effort.pace(steps);
    } catch (...) {
      effort.cancellation = std::current_exception();  // It cannot pass through PCRE2's frames.
      return PCRE2_ERROR_CALLOUT;
    }
    return effort.steps_left < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
  }

  int64_t steps_left, position = 0;
  Pace pace;
  std::exception_ptr cancellation;
};

template <class T>
std::unique_ptr<T, void (*)(T*)> owned(T* made, void (*free)(T*)) {
  if (made == nullptr) throw std::bad_alloc();
  return {made, free};
}

std::string pcre2_message(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

PCRE2_SPTR pcre2_text(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Pattern Pattern::literal(std::string text) {
  if (text.empty()) refuse("an empty pattern is not supported");
  Pattern pattern;
  pattern.text_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string text) {
  if (text.size() > kLongestPattern) refuse("a pattern of {} bytes is too long", text.size());
  const std::string translated = to_pcre2(text);
  const auto context = owned(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(pcre2_text(translated), translated.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_AUTO_CALLOUT,
                                   &error, &offset, context.get());
  if (code == nullptr) fail("the pattern '{}' does not compile: {}", text, pcre2_message(error));
  Pattern pattern;
  pattern.code_ = {code, pcre2_code_free};
  pattern.text_ = std::move(text);
  // Where this fails, the pattern is interpreted.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return pattern;
}

void Pattern::for_each_literal(std::string_view text, const Visit& visit) const {
  size_t from = 0;
  // Unlike `find`, this is linear for any pattern.
  while (const void* found =
             memmem(text.data() + from, text.size() - from, text_.data(), text_.size())) {
    const size_t start = static_cast<const char*>(found) - text.data();
    from = start + text_.size();
    visit(start, from);
  }
}

void Pattern::for_each_match(std::string_view text, const Visit& visit) const {
  if (!code_) return for_each_literal(text, visit);
  Effort effort{.steps_left = kStepsPerByte * static_cast<int64_t>(text.size() + 1)};
  const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_callout(context.get(), Effort::on_item, &effort);
  pcre2_set_match_limit(context.get(), std::numeric_limits<uint32_t>::max());
  pcre2_set_heap_limit(context.get(), kHeapKiB);

  uint32_t options = PCRE2_NO_UTF_CHECK;
  size_t last_end = std::string_view::npos;
  for (size_t from = 0; from <= text.size();) {
    const int status = pcre2_match(code_.get(), pcre2_text(text), text.size(), from, options,
                                   match.get(), context.get());
    if (effort.cancellation) std::rethrow_exception(effort.cancellation);
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) {
      options |= PCRE2_NO_JIT;
      continue;
    }
    if (status < 0) {
      fail(Error::Kind::limit, "the tokenizer's pattern '{}' takes too much work on this text: {}",
           text_, pcre2_message(status));
    }
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    const size_t start = bounds[0], end = bounds[1];
    if (end != last_end) {
      visit(start, end);
      from = last_end = end;
    } else {  // An empty match does not count right after another.
      from = end + (end < text.size() ? first_character(text.substr(end)).size() : 1);
    }
  }
}

bool Pattern::is_in(std::string_view text) const {
  bool found = false;
  for_each_match(text, [&](size_t /*start*/, size_t /*end*/) { found = true; });
  return found;
}

}  // namespace rabbet::tokenizing
