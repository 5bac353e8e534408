// Which tokens each place of a batch holds, and which place a new prompt gets.
#pragma once

#include "language/pass.h"

namespace rabbet::language {

class Places {
 public:
  struct Place {
    std::span<const int32_t> held() const { return std::span(tokens).first(length); }
    std::span<const int32_t> unfed() const { return std::span(tokens).subspan(length); }

    int64_t index = 0;
    // A prompt, and what was generated after it. The cache has the first `length` of them.
    std::vector<int32_t> tokens;
    int64_t length = 0, prompt_size = 0;
    bool is_busy = false;
    int64_t left_at = 0;  // When it last became free.
  };

  // The caches are those of the `pass`.
  Places(const Pass& pass, int64_t count, int64_t least_copy);

  // One must be free. It stays so until the caller marks it busy.
  Place& prepare(std::span<const int32_t> prompt);
  // Gives a place the longest start of its tokens that any other holds. The last token is left to
  // be fed, since its logits are wanted.
  void catch_up(Place& place);
  void leave(Place& place);

 private:
  Place& choose(std::span<const int32_t> prompt);

  const Pass& pass_;
  int64_t least_copy_, now_ = 0;
  std::vector<Place> places_;
};

}  // namespace rabbet::language
