// Counting n-grams.
#include <algorithm>

#include "formats/onnx/operators.h"
#include "ops/checks.h"
#include "ops/ngrams.h"

namespace rabbet::onnx {
namespace {

GramVocabulary vocabulary_of(const Call& call) {
  const Dims pool = call.integers("pool_int64s"), columns = call.integers("ngram_indexes");
  Dims starts = call.integers("ngram_counts");
  GramVocabulary words{.grams = GramTree(pool.size()),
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

Results tf_idf(const Call& call) {
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  Value y = gram_counts(call[0], vocabulary_of(call));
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
