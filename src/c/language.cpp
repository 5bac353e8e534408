// Language models, their sequences and their generations.
#include <rabbet/language.h>

#include <algorithm>

#include "c/handles.h"
#include "c/option_text.h"

using namespace rabbet;
using namespace rabbet::c;

// NOLINTBEGIN(readability-identifier-naming): the C interface names these.
struct rabbet_language_model : LanguageModel {
  using LanguageModel::LanguageModel;
};
struct rabbet_sequence : Sequence {};
struct rabbet_generate_options : GenerateOptions {};
struct rabbet_generation : Generation {
  std::optional<std::string> piece;
};
// NOLINTEND(readability-identifier-naming)

namespace {

// NULL will do for nothing.
template <class View, class T>
View view_of(const T* items, size_t count, const char* name) {
  return count == 0 ? View() : View(given(items, name), count);
}

std::span<const int32_t> ids_at(const int32_t* ids, size_t count, const char* name) {
  return view_of<std::span<const int32_t>>(ids, count, name);
}

Tensor tensor_of_ids(const std::vector<int32_t>& ids) {
  Tensor tensor(DType::i32, {std::ssize(ids)});
  std::ranges::copy(ids, tensor.as<int32_t>().begin());
  return tensor;
}

void set_for_generating(GenerateOptions& options, std::string_view key, std::string_view value) {
  constexpr std::string_view kBiasKey = "logit_bias.";
  if (key == "max_tokens") {
    options.max_tokens =
        value == "none" ? std::nullopt : std::optional(number<int64_t>(key, value));
  } else if (key == "repetition_penalty") {
    options.repetition_penalty = number<double>(key, value);
  } else if (key == "presence_penalty") {
    options.presence_penalty = number<double>(key, value);
  } else if (key == "frequency_penalty") {
    options.frequency_penalty = number<double>(key, value);
  } else if (key.starts_with(kBiasKey)) {
    options.logit_bias[number<int32_t>(key, key.substr(kBiasKey.size()))] =
        number<double>(key, value);
  } else if (key == "logprobs") {
    options.logprobs = number<int64_t>(key, value);
  } else if (key == "temperature") {
    options.temperature = number<double>(key, value);
  } else if (key == "top_k") {
    options.top_k = number<int64_t>(key, value);
  } else if (key == "top_p") {
    options.top_p = number<double>(key, value);
  } else if (key == "min_p") {
    options.min_p = number<double>(key, value);
  } else if (key == "seed") {
    options.seed = number<uint64_t>(key, value);
  } else if (key == "special") {
    options.special = either(key, value, "0", "1") == "1";
  } else if (key == "stop") {
    options.stop.emplace_back(value);
  } else if (key == "stop_token") {
    options.stop_tokens.push_back(number<int32_t>(key, value));
  } else {
    fail(Error::Kind::argument, "unknown option '{}'", key);
  }
}

template <class Prompt>
void start_generation(const rabbet_language_model* model, Prompt prompt,
                      const rabbet_generate_options* options, rabbet_generation** generation) {
  given(generation, "generation");
  *generation = new rabbet_generation{
      given(model, "model")->generate(prompt, options ? *options : rabbet_generate_options())};
}

}  // namespace

rabbet_status rabbet_language_model_load(const char* path, const rabbet_options* options,
                                         rabbet_language_model** model) {
  return status_of([&] {
    given(model, "model");
    *model = new rabbet_language_model(given(path, "path"), options ? *options : rabbet_options());
  });
}

void rabbet_language_model_destroy(rabbet_language_model* model) { delete model; }

int64_t rabbet_language_model_vocabulary(const rabbet_language_model* model) {
  return model->vocabulary();
}

int64_t rabbet_language_model_context(const rabbet_language_model* model) {
  return model->context();
}

int64_t rabbet_language_model_cache_bytes(const rabbet_language_model* model) {
  return model->cache_bytes();
}

const char* rabbet_language_model_metadata(const rabbet_language_model* model, const char* key) {
  return text_at(model->metadata(), key);
}

rabbet_status rabbet_language_model_encode(const rabbet_language_model* model, const char* text,
                                           size_t size, int special, rabbet_tensor** ids) {
  return make_tensor(ids, [&] {
    return tensor_of_ids(
        given(model, "model")->encode(view_of<std::string_view>(text, size, "text"), special != 0));
  });
}

rabbet_status rabbet_language_model_decode(const rabbet_language_model* model, const int32_t* ids,
                                           size_t count, char** text, size_t* size) {
  return status_of([&] {
    given(text, "text");
    const std::string decoded = given(model, "model")->decode(ids_at(ids, count, "ids"));
    *text = new_text(decoded);
    if (size) *size = decoded.size();
  });
}

rabbet_status rabbet_sequence_create(const rabbet_language_model* model,
                                     rabbet_sequence** sequence) {
  return status_of([&] {
    given(sequence, "sequence");
    *sequence = new rabbet_sequence{given(model, "model")->sequence()};
  });
}

void rabbet_sequence_destroy(rabbet_sequence* sequence) { delete sequence; }

// The handle is allocated before the feed, so nothing can fail after that.
rabbet_status rabbet_sequence_feed(rabbet_sequence* sequence, const int32_t* ids, size_t count,
                                   int all_logits, rabbet_tensor** logits) {
  return make_tensor(logits, [&] {
    return given(sequence, "sequence")->feed(ids_at(ids, count, "ids"), all_logits != 0);
  });
}

rabbet_status rabbet_sequence_truncate(rabbet_sequence* sequence, int64_t length) {
  return status_of([&] { given(sequence, "sequence")->truncate(length); });
}

int64_t rabbet_sequence_size(const rabbet_sequence* sequence) { return sequence->size(); }

void rabbet_sequence_cancel(rabbet_sequence* sequence) { sequence->cancel(); }

rabbet_status rabbet_generate_options_create(rabbet_generate_options** options) {
  return status_of([&] {
    given(options, "options");
    *options = new rabbet_generate_options();
  });
}

void rabbet_generate_options_destroy(rabbet_generate_options* options) { delete options; }

rabbet_status rabbet_generate_options_set(rabbet_generate_options* options, const char* key,
                                          const char* value) {
  return status_of([&] {
    set_for_generating(*given(options, "options"), given(key, "key"), given(value, "value"));
  });
}

rabbet_status rabbet_language_model_generate(const rabbet_language_model* model, const char* prompt,
                                             size_t size, const rabbet_generate_options* options,
                                             rabbet_generation** generation) {
  return status_of([&] {
    start_generation(model, view_of<std::string_view>(prompt, size, "prompt"), options, generation);
  });
}

rabbet_status rabbet_language_model_generate_ids(const rabbet_language_model* model,
                                                 const int32_t* prompt, size_t count,
                                                 const rabbet_generate_options* options,
                                                 rabbet_generation** generation) {
  return status_of(
      [&] { start_generation(model, ids_at(prompt, count, "prompt"), options, generation); });
}

void rabbet_generation_destroy(rabbet_generation* generation) { delete generation; }

rabbet_status rabbet_generation_next(rabbet_generation* generation, const char** piece,
                                     size_t* size) {
  return status_of([&] {
    given(piece, "piece");
    given(generation, "generation");
    const std::optional<std::string>& text = generation->piece = generation->next();
    *piece = text ? text->c_str() : nullptr;
    if (size) *size = text ? text->size() : 0;
  });
}

rabbet_stop_reason rabbet_generation_stop_reason(const rabbet_generation* generation) {
  switch (generation->stop_reason()) {
    case Generation::StopReason::none:
      return RABBET_STOP_NONE;
    case Generation::StopReason::max_tokens:
      return RABBET_STOP_MAX_TOKENS;
    case Generation::StopReason::stop_token:
      return RABBET_STOP_TOKEN;
    case Generation::StopReason::stop_string:
      return RABBET_STOP_STRING;
  }
  __builtin_unreachable();
}

int64_t rabbet_generation_prompt_size(const rabbet_generation* generation) {
  return generation->prompt_size();
}

rabbet_status rabbet_generation_tokens(const rabbet_generation* generation, rabbet_tensor** ids) {
  return make_tensor(ids, [&] { return tensor_of_ids(given(generation, "generation")->tokens()); });
}

rabbet_status rabbet_generation_logprobs(const rabbet_generation* generation, int64_t start,
                                         rabbet_tensor** rows) {
  return make_tensor(rows, [&] {
    std::vector<double> cells;
    for (const TokenLogprobs& token : given(generation, "generation")->logprobs(start)) {
      const auto add = [&, index = start++](int32_t id, double logprob) {
        cells.insert(cells.end(), {static_cast<double>(index), static_cast<double>(id), logprob});
      };
      add(token.id, token.logprob);
      for (const auto& [id, logprob] : token.alternatives) add(id, logprob);
    }
    Tensor tensor(DType::f64, {std::ssize(cells) / 3, 3});
    std::ranges::copy(cells, tensor.as<double>().begin());
    return tensor;
  });
}

void rabbet_generation_cancel(rabbet_generation* generation) { generation->cancel(); }
