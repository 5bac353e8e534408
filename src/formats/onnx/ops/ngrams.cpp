// Counting n-grams.
#include <algorithm>

#include "formats/onnx/operators.h"
#include "ir/evaluate.h"
#include "ops/checks.h"
#include "ops/ngrams.h"

namespace rabbet::onnx {
namespace {

GramVocabulary vocabulary_of(const NodeAttributes& node, const Dims& pool) {
  const Dims& columns = node.integers("ngram_indexes");
  Dims starts = node.integers("ngram_counts");
  GramVocabulary words{.grams = GramTree(pool.size()),
                       .shortest = positive(node.integer("min_gram_length"), "min_gram_length"),
                       .longest = std::min(node.integer("max_gram_length"), std::ssize(starts)),
                       .max_skip = node.integer("max_skip_count")};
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

PreparedLowering tf_idf(const NodeAttributes& node, StringTable& strings) {
  const std::string_view mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  const Tensor pool = node.list({"pool_strings", "pool_int64s"}, strings);
  if (!pool) fail("it has no pool of n-grams");
  const auto words = std::make_shared<const GramVocabulary>(vocabulary_of(node, to_integers(pool)));
  const Tensor listed = node.list({"weights"}, strings);
  const Constant weights = mode != "TF" && listed.size() > 0 ? Constant::of(listed) : Constant();
  return [=, dtype = pool.dtype()](const Call& call) -> Results {
    Value y = gram_counts(cast(call[0], dtype), words);
    if (mode == "IDF") y = minimum(y, 1);
    return weights ? y * call.builder.constant(weights) : y;
  };
}

constexpr Operator kNgramsTable[] = {
    {"TfIdfVectorizer", nullptr, 1,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
     "pool_strings weights",
     tf_idf},
};

}  // namespace

const Operators kNgrams = kNgramsTable;

}  // namespace rabbet::onnx
