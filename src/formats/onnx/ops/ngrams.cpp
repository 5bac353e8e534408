// Counting n-grams, in plain code on the host.
#include <algorithm>
#include <bit>
#include <utility>

#include "base/watch.h"
#include "formats/onnx/operators.h"
#include "ops/checks.h"
#include "ops/host_code.h"

namespace rabbet::onnx {
namespace {

// The n-grams as a tree of their words, whose nodes are the places of one hash table.
class GramTree {
 public:
  static constexpr int64_t kRoot = -1, kNone = -2;

  explicit GramTree(size_t words) : nodes_(std::bit_ceil(4 * words + 1)) {}

  void add(std::span<const int64_t> gram, int64_t column) {
    int64_t node = kRoot;
    for (const int64_t word : gram) {
      const int64_t next = place(node, word);
      nodes_[next].parent = std::exchange(node, next);
      nodes_[next].word = word;
    }
    nodes_[node].column = column;
  }

  // Each gives kNone if there is none.
  int64_t child(int64_t node, int64_t word) const {
    const int64_t next = place(node, word);
    return nodes_[next].parent == kNone ? kNone : next;
  }
  int64_t column(int64_t node) const { return nodes_[node].column; }

 private:
  struct Gram {
    int64_t parent = kNone, word = 0, column = kNone;
  };

  // Its own, or else the free one that it would take.
  [[gnu::always_inline]] int64_t place(int64_t parent, int64_t word) const {
    for (uint64_t hash = mix(parent, word);; ++hash) {
      const Gram& node = nodes_[hash & (nodes_.size() - 1)];
      if (node.parent == kNone || (node.parent == parent && node.word == word))
        return &node - nodes_.data();
    }
  }

  std::vector<Gram> nodes_;
};

struct Vocabulary {
  GramTree grams;
  int64_t width = 0, shortest, longest, max_skip;
};

Vocabulary vocabulary_of(const Call& call) {
  const Dims pool = call.integers("pool_int64s"), columns = call.integers("ngram_indexes");
  Dims starts = call.integers("ngram_counts");
  Vocabulary words{.grams = GramTree(pool.size()),
                   .shortest = positive(call.integer("min_gram_length"), "min_gram_length"),
                   .longest = std::min(call.integer("max_gram_length"), std::ssize(starts)),
                   .max_skip = call.integer("max_skip_count")};
  starts.push_back(std::ssize(pool));
  if (!std::is_sorted(starts.begin(), starts.end()) || starts[0] < 0)
    fail("'ngram_counts' does not divide the pool");
  auto column = columns.begin();
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    for (int64_t at = starts[n - 1]; at + n <= starts[n]; at += n, ++column) {
      if (column == columns.end() || *column < 0)
        fail("'ngram_indexes' lacks the n-gram at {}", at);
      words.grams.add(std::span(pool).subspan(at, n), *column);
      words.width = std::max(words.width, checked_add(*column, 1));
    }
  }
  return words;
}

void count_grams(const Vocabulary& words, std::span<const int64_t> row, float* counts, Pace& pace) {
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

Results tf_idf(const Call& call) {
  const Value x = call[0];
  const Vocabulary words = vocabulary_of(call);
  const int64_t length = x.dim(-1);
  Type type{DType::f32, x.shape()};
  type.shape.back() = words.width;
  const auto compute = [=](Host& host, std::span<const Tensor> in) {
    const std::span tokens = in[0].as<const int64_t>();
    const Tensor counts = tensor_on(host, type.dtype, type.shape);
    std::ranges::fill(counts.as<float>(), 0);
    Pace pace;
    for (int64_t row = 0; row * length < std::ssize(tokens); ++row) {
      count_grams(words, tokens.subspan(row * length, length),
                  counts.as<float>().data() + row * words.width, pace);
    }
    return std::vector{counts};
  };
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  Value y = call_host(call.builder, compute, Form(type), {cast(x, DType::i64)});
  if (mode == "IDF") y = minimum(y, 1);
  return mode != "TF" && call.has("weights") ? y * reals(call.builder, call.reals("weights")) : y;
}

constexpr Operator kNgramsTable[] = {
    {"TfIdfVectorizer", tf_idf, 1,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
     "weights"},
};

}  // namespace

const Operators kNgrams = kNgramsTable;

}  // namespace rabbet::onnx
