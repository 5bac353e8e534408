// usage: language_allocations MODEL
// Prints the most allocations that feeding one token takes, once the first has made the plan.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include <rabbet/language.hpp>

namespace {

std::atomic<int> allocations;

}  // namespace

// The array and nothrow forms call these.
void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

int main(int /*count*/, char** words) try {
  constexpr int32_t kTokens = 300;  // Past several blocks of keys.
  rabbet::Sequence sequence = rabbet::LanguageModel(words[1]).sequence();
  int most = 0;
  for (int32_t id = 0; id < kTokens; ++id) {
    allocations = 0;
    sequence.feed({&id, 1});
    if (id > 0) most = std::max(most, allocations.load());
  }
  std::printf("%d\n", most);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
