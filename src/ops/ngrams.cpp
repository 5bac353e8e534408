#include "ops/ngrams.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/watch.h"
#include "ir/value_ops.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

[[gnu::flatten]] void count_grams(const GramVocabulary& words, std::span<const int64_t> row,
                                  float* counts, Pace& pace) {
  const int64_t size = std::ssize(row), max_skip = std::min(words.max_skip, size);
  const auto note = [&](int64_t node, int64_t length) {
    const int64_t column = words.grams.column(node);
    if (column != GramTree::kNone && length >= words.shortest) ++counts[column];
  };
  for (int64_t start = 0; start < size && words.longest > 0 && max_skip >= 0; ++start) {
    const int64_t first = words.grams.child(GramTree::kRoot, row[start]);
    pace();
    if (first == GramTree::kNone) continue;
    // A single word is the same with any skip, and counts once.
    note(first, 1);
    for (int64_t step = 1; step <= max_skip + 1; ++step) {
      pace(words.longest);
      int64_t node = first, at = start + step;
      for (int64_t length = 2; length <= words.longest && at < size; ++length, at += step) {
        node = words.grams.child(node, row[at]);
        if (node == GramTree::kNone) break;
        note(node, length);
      }
    }
  }
}

}  // namespace

// A table that is at most a quarter full.
GramTree::GramTree(size_t words) : bits_(std::bit_width(words) + 2), nodes_(size_t{1} << bits_) {}

// Multiples of the golden ratio spread neighbouring words evenly.
inline int64_t GramTree::place(int64_t parent, int64_t word) const {
  constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  const uint64_t last = (uint64_t{1} << bits_) - 1;
  uint64_t at = (word + (static_cast<uint64_t>(parent) << 32)) * kGolden >> (64 - bits_);
  while (nodes_[at].parent != kNone && (nodes_[at].parent != parent || nodes_[at].word != word))
    at = (at + 1) & last;
  return static_cast<int64_t>(at);
}

void GramTree::add(std::span<const int64_t> gram, int64_t column) {
  int64_t node = kRoot;
  for (const int64_t word : gram) {
    const int64_t next = place(node, word);
    nodes_[next].parent = std::exchange(node, next);
    nodes_[next].word = word;
  }
  nodes_[node].column = column;
}

int64_t GramTree::child(int64_t node, int64_t word) const {
  const int64_t next = place(node, word);
  return nodes_[next].parent == kNone ? kNone : next;
}

Value gram_counts(Value tokens, const std::shared_ptr<const GramVocabulary>& words) {
  const auto compute = [words](Host& host, std::span<const Tensor> in) {
    Shape shape = in[0].shape();
    const int64_t length = std::exchange(shape.back(), words->width);
    const Tensor counts = tensor_on(host, DType::f32, shape);
    std::ranges::fill(counts.as<float>(), 0);
    Pace pace;
    for (int64_t row = 0; row * length < in[0].size(); ++row) {
      float* const to = counts.as<float>().data() + row * words->width;
      if (in[0].dtype() == kInterned) {
        const std::span handles =
            in[0].as<const StringTable::Handle>().subspan(row * length, length);
        count_grams(*words, Dims(handles.begin(), handles.end()), to, pace);
      } else {
        count_grams(*words, in[0].as<const int64_t>().subspan(row * length, length), to, pace);
      }
    }
    return std::vector{counts};
  };
  Extents shape = tokens.shape();
  shape[normal_axis(-1, tokens.rank())] = words->width;
  return call_host(tokens.builder(), compute, {DType::f32, shape}, {tokens});
}

}  // namespace rabbet
