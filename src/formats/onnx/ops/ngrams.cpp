// Counting n-grams, in plain code on the host.
#include <algorithm>

#include "base/watch.h"
#include "formats/onnx/operators.h"
#include "ir/evaluate.h"
#include "ops/checks.h"
#include "ops/host_code.h"

namespace rabbet::onnx {
namespace {

struct Vocabulary {
  std::map<Dims, int64_t> columns;  // Of each n-gram.
  int64_t width = 0, shortest, longest, max_skip;
};

Vocabulary vocabulary_of(const Call& call) {
  const Dims pool = call.integers("pool_int64s"), columns = call.integers("ngram_indexes");
  Dims starts = call.integers("ngram_counts");
  Vocabulary words{.shortest = positive(call.integer("min_gram_length"), "min_gram_length"),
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
      words.columns[Dims(pool.begin() + at, pool.begin() + at + n)] = *column;
      words.width = std::max(words.width, checked_add(*column, 1));
    }
  }
  return words;
}

void count_grams(const Vocabulary& words, std::span<const int64_t> row, double* counts) {
  const int64_t size = std::ssize(row);
  for (int64_t skip = 0; skip <= std::min(words.max_skip, size); ++skip) {
    for (int64_t start = 0; start < size; ++start) {
      check_watch();
      Dims gram;
      for (int64_t at = start; at < size && std::ssize(gram) < words.longest; at += skip + 1) {
        gram.push_back(row[at]);
        // A single word is the same with any skip, and counts once.
        if (std::ssize(gram) < std::max<int64_t>(words.shortest, skip > 0 ? 2 : 1)) continue;
        if (const auto found = words.columns.find(gram); found != words.columns.end())
          ++counts[found->second];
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
  const auto compute = [=](Host&, std::span<const Tensor> in) {
    const Dims tokens = to_integers(in[0]);
    std::vector<double> counts(type.size());
    for (int64_t row = 0; row * length < std::ssize(tokens); ++row) {
      count_grams(words, std::span(tokens).subspan(row * length, length),
                  counts.data() + row * words.width);
    }
    return std::vector{from_reals(type.dtype, type.shape, counts)};
  };
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  Value y = call_host(call.builder, compute, Form(type), {x});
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
