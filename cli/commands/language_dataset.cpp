// What a language model learns from: a text, or an .npz archive of tokens.
#include <algorithm>
#include <filesystem>
#include <fstream>

#include "commands/batches.h"
#include "commands/dataset.h"
#include "io/text_pieces.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

// Both are [rows,tokens], and a label is the token that is to follow the id in its place.
struct TokenRows {
  Tensor ids, labels;
};

// Fills what is not given with token 0, which has no label. Being last, it changes no other.
TokenRows padded_rows(int64_t rows, int64_t tokens) {
  TokenRows made{Tensor(DType::i64, {rows, tokens}), Tensor(DType::i64, {rows, tokens})};
  std::ranges::fill(made.ids.as<int64_t>(), 0);
  std::ranges::fill(made.labels.as<int64_t>(), kSkippedLabel);
  return made;
}

template <class Token>
TokenRows cut_into_rows(std::span<const Token> stream, const Arguments& arguments) {
  const int64_t count = std::ssize(stream) - 1;
  if (count < 1) stop("{}: expected two tokens or more, found {}", arguments.dataset, count + 1);
  const int64_t tokens = std::min<int64_t>(arguments.piece_tokens, count);
  TokenRows made = padded_rows((count + tokens - 1) / tokens, tokens);
  std::ranges::copy(stream.first(count), made.ids.as<int64_t>().begin());
  std::ranges::copy(stream.last(count), made.labels.as<int64_t>().begin());
  return made;
}

TokenRows text_rows(const LanguageModel& model, const Arguments& arguments) {
  std::string text;
  TextPieces pieces(arguments.dataset);
  while (const std::optional<std::string> piece = pieces.next()) text += *piece;
  return cut_into_rows<int32_t>(model.encode_prompt(text, arguments.generating.special), arguments);
}

// transformers keeps each label in the place of its own token, and shifts them itself.
bool repeats_ids(const Tensor& labels, const Tensor& ids) {
  return std::ranges::equal(labels.as<int64_t>(), ids.as<int64_t>(), [](int64_t label, int64_t id) {
    return label == id || label == kSkippedLabel;
  });
}

// Leaves out the tokens that the mask hides, and moves the labels `shift` places to the left.
TokenRows aligned(const Tensor& ids, const Tensor& labels, const Tensor& mask, int64_t shift) {
  const int64_t rows = ids.shape()[0], tokens = ids.shape()[1];
  TokenRows made = padded_rows(rows, tokens);
  for (int64_t first = 0; first < ids.size(); first += tokens) {
    for (int64_t from = first, to = first; from < first + tokens; ++from) {
      if (mask && mask.as<int64_t>()[from] == 0) continue;
      made.ids.as<int64_t>()[to] = ids.as<int64_t>()[from];
      if (to - shift >= first) made.labels.as<int64_t>()[to - shift] = labels.as<int64_t>()[from];
      ++to;
    }
  }
  return made;
}

TokenRows archive_rows(const Arguments& arguments, Notes& notes) {
  const NamedArrays arrays = read_arrays(arguments);
  Tensor ids, labels, mask;
  bool fits = true;
  for (const auto& [name, array] : arrays) {
    const bool is_ids = name == "input_ids" || arrays.size() == 1;
    Tensor& role = is_ids ? ids : name == "attention_mask" ? mask : labels;
    fits = fits && !role && array.shape() == arrays[0].second.shape();
    try {
      role = converted(array, DType::i64);
    } catch (const Error& error) {
      stop("{}, array '{}': {}", arguments.dataset, name, error.what());
    }
  }
  if (arrays.size() == 1 && ids.shape().size() == 1)
    return cut_into_rows<int64_t>(ids.as<int64_t>(), arguments);
  if (!fits || ids.size() == 0 || ids.shape().size() != 2) {
    stop(
        "{}: expected 'input_ids' [examples, tokens], and perhaps 'labels' and 'attention_mask' of "
        "that shape; found {}",
        arguments.dataset, arrays_text(arrays));
  }
  const bool is_unshifted = !labels || repeats_ids(labels, ids);
  if (labels && is_unshifted)
    notes.add("the labels repeat 'input_ids', so each is learnt from the tokens before its own");
  return aligned(ids, labels ? labels : ids, mask, is_unshifted ? 1 : 0);
}

bool is_archive(const std::string& path) {
  constexpr std::string_view kFirstEntry = "PK\3\4";
  std::string start(kFirstEntry.size(), '\0');
  // A pipe can be read only once.
  if (std::filesystem::is_regular_file(path))
    std::ifstream(path).read(start.data(), kFirstEntry.size());
  return start == kFirstEntry || format_of(path) == ".npz";
}

void check_vocabulary(const TokenRows& rows, int64_t vocabulary, const std::string& path) {
  for (int64_t at = 0; at < rows.ids.size(); ++at) {
    const int64_t label = rows.labels.as<int64_t>()[at];
    for (const int64_t token : {rows.ids.as<int64_t>()[at], label == kSkippedLabel ? 0 : label}) {
      if (token >= 0 && token < vocabulary) continue;
      stop("{}, row {}: the token {} is out of range for a vocabulary of {}", path,
           at / rows.ids.shape()[1], token, vocabulary);
    }
  }
}

}  // namespace

Dataset language_dataset(const Arguments& arguments, Notes& notes) {
  if (std::filesystem::is_directory(arguments.dataset))
    stop("{}: a language model learns from a text or an .npz file, not a folder",
         arguments.dataset);
  if (arguments.loss == "mse" || asked_classes(arguments, 0))
    stop("a language model learns the next token: it takes no --loss mse, --classes or --new-head");
  // Only its tokenizer is needed.
  LanguageOptions light;
  light.threads = 1;
  light.context = 1;
  light.limits = arguments.options.limits;
  const LanguageModel model(arguments.model, light);
  const TokenRows all =
      is_archive(arguments.dataset) ? archive_rows(arguments, notes) : text_rows(model, arguments);
  check_vocabulary(all, model.vocabulary(), arguments.dataset);
  const std::vector<int64_t> rows = rows_with_labels(all.labels, notes);
  const auto read = [all, rows](int64_t index) {
    return Examples{{{"input_ids", some_rows(all.ids, rows[index], 1)}},
                    some_rows(all.labels, rows[index], 1)};
  };
  return {.size = std::ssize(rows), .read = read, .files = {arguments.dataset}};
}

}  // namespace rabbet::cli
