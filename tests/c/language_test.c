/* Uses <rabbet/language.h> on the model of language/test_native.py, and prints the text that the
   settings there give. */
#include <rabbet/language.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"

enum { VOCABULARY = 320, CONTEXT = 32 };

static rabbet_language_model* load(const char* path) {
  rabbet_options* options = NULL;
  rabbet_language_model* model = NULL;
  OK(rabbet_options_create(&options));
  OK(rabbet_options_set(options, "context", "32"));
  OK(rabbet_options_set(options, "cache", "f16"));
  FAILS(rabbet_options_set(options, "cache", "int8"), RABBET_ERROR_ARGUMENT, "int8");
  FAILS(rabbet_language_model_load("absent", NULL, &model), RABBET_ERROR_FILE, "absent");
  OK(rabbet_language_model_load(path, options, &model));
  rabbet_options_destroy(options);
  CHECK(rabbet_language_model_vocabulary(model) == VOCABULARY);
  CHECK(rabbet_language_model_context(model) == CONTEXT);
  CHECK(rabbet_language_model_cache_bytes(model) == CONTEXT * 256);
  CHECK(!strcmp(rabbet_language_model_metadata(model, "architecture"), "llama"));
  CHECK(!rabbet_language_model_metadata(model, "absent"));
  return model;
}

static void text_may_hold_nul(const rabbet_language_model* model) {
  rabbet_tensor* ids = NULL;
  char* text = NULL;
  size_t size = 0;
  OK(rabbet_language_model_encode(model, "a\0b", 3, 0, &ids));
  CHECK(rabbet_tensor_dtype(ids) == RABBET_I32 && rabbet_tensor_shape(ids)[0] == 3);
  OK(rabbet_language_model_decode(model, rabbet_tensor_data(ids), 3, &text, &size));
  CHECK(size == 3 && !memcmp(text, "a\0b", 4));
  rabbet_text_destroy(text);
  rabbet_tensor_destroy(ids);
  FAILS(rabbet_language_model_encode(model, "\xff", 1, 0, &ids), RABBET_ERROR_ARGUMENT, "UTF-8");
  FAILS(rabbet_language_model_encode(model, NULL, 1, 0, &ids), RABBET_ERROR_ARGUMENT, "NULL");
}

static void feed(const rabbet_language_model* model) {
  const int32_t ids[CONTEXT] = {5, 6, 7};
  rabbet_sequence* sequence = NULL;
  rabbet_tensor *all = NULL, *last = NULL;
  OK(rabbet_sequence_create(model, &sequence));
  rabbet_sequence_cancel(sequence); /* No feed is in progress. */
  OK(rabbet_sequence_feed(sequence, ids, 3, 1, &all));
  CHECK(rabbet_tensor_rank(all) == 2 && rabbet_tensor_shape(all)[0] == 3);
  FAILS(rabbet_sequence_feed(sequence, ids, CONTEXT, 0, &last), RABBET_ERROR_LIMIT, "full");
  FAILS(rabbet_sequence_feed(sequence, ids, 1, 0, NULL), RABBET_ERROR_ARGUMENT, "NULL");
  FAILS(rabbet_sequence_truncate(sequence, 4), RABBET_ERROR_ARGUMENT, "truncate");
  CHECK(rabbet_sequence_size(sequence) == 3);
  OK(rabbet_sequence_truncate(sequence, 2));
  OK(rabbet_sequence_feed(sequence, ids + 2, 1, 0, &last));
  rabbet_sequence_destroy(sequence);
  CHECK(rabbet_tensor_bytes(last) == VOCABULARY * sizeof(float));
  CHECK(!memcmp(rabbet_tensor_data(last), (float*)rabbet_tensor_data(all) + 2 * VOCABULARY,
                rabbet_tensor_bytes(last)));
  rabbet_tensor_destroy(all);
  rabbet_tensor_destroy(last);
}

static void cancel(const rabbet_language_model* model) {
  const int32_t prompt[] = {5, 6};
  rabbet_generation* generation = NULL;
  const char* piece = NULL;
  OK(rabbet_language_model_generate_ids(model, prompt, 2, NULL, &generation));
  CHECK(rabbet_generation_prompt_size(generation) == 2);
  rabbet_generation_cancel(generation);
  FAILS(rabbet_generation_next(generation, &piece, NULL), RABBET_ERROR_CANCELLED, "cancelled");
  CHECK(rabbet_generation_stop_reason(generation) == RABBET_STOP_NONE);
  rabbet_generation_destroy(generation);
}

/* The biases call for 5 and then 6, once each penalty has counted 5. */
static void rules_and_logprobs(const rabbet_language_model* model) {
  static const char* const settings[][2] = {{"max_tokens", "2"},         {"logit_bias.5", "300"},
                                            {"logit_bias.6", "200"},     {"presence_penalty", "70"},
                                            {"frequency_penalty", "70"}, {"logprobs", "1"}};
  rabbet_generate_options* options = NULL;
  rabbet_generation* generation = NULL;
  rabbet_tensor* rows = NULL;
  const char* piece = "";
  const double* cells = NULL;
  OK(rabbet_generate_options_create(&options));
  for (size_t i = 0; i < sizeof settings / sizeof *settings; ++i) {
    OK(rabbet_generate_options_set(options, settings[i][0], settings[i][1]));
  }
  FAILS(rabbet_generate_options_set(options, "logit_bias.x", "1"), RABBET_ERROR_ARGUMENT, "bias.x");
  OK(rabbet_language_model_generate(model, "a", 1, options, &generation));
  while (piece) OK(rabbet_generation_next(generation, &piece, NULL));
  OK(rabbet_generation_logprobs(generation, 1, &rows));
  cells = rabbet_tensor_data(rows);
  CHECK(rabbet_tensor_shape(rows)[0] == 2 && cells[0] == 1 && cells[1] == 6 && cells[3] == 1);
  CHECK(cells[2] < cells[5] && cells[5] < 0);
  rabbet_tensor_destroy(rows);
  rabbet_generation_destroy(generation);
  rabbet_generate_options_destroy(options);
}

static rabbet_generation* start(const rabbet_language_model* model) {
  static const char* const settings[][2] = {
      {"max_tokens", "none"}, {"max_tokens", "20"}, {"temperature", "0.9"},
      {"top_k", "50"},        {"top_p", "0.95"},    {"min_p", "0.01"},
      {"seed", "7"},          {"special", "1"},     {"repetition_penalty", "1.2"},
      {"stop", "never said"}, {"stop_token", "2"}};
  rabbet_generate_options* options = NULL;
  rabbet_generation* generation = NULL;
  OK(rabbet_generate_options_create(&options));
  for (size_t i = 0; i < sizeof settings / sizeof *settings; ++i) {
    OK(rabbet_generate_options_set(options, settings[i][0], settings[i][1]));
  }
  FAILS(rabbet_generate_options_set(options, "beams", "2"), RABBET_ERROR_ARGUMENT, "beams");
  OK(rabbet_language_model_generate(model, "a b", 3, options, &generation));
  rabbet_generate_options_destroy(options);
  return generation;
}

int main(int count, char** words) {
  rabbet_language_model* model = load(words[count - 1]);
  rabbet_generation* generation = start(model);
  rabbet_tensor* tokens = NULL;
  const char* piece = NULL;
  size_t size = 0;
  text_may_hold_nul(model);
  feed(model);
  cancel(model);
  rules_and_logprobs(model);
  rabbet_language_model_destroy(model);

  do {
    OK(rabbet_generation_next(generation, &piece, &size));
    if (piece) fwrite(piece, 1, size, stdout);
  } while (piece);
  CHECK(rabbet_generation_stop_reason(generation) == RABBET_STOP_MAX_TOKENS);
  OK(rabbet_generation_tokens(generation, &tokens));
  CHECK(rabbet_tensor_shape(tokens)[0] == 20);
  rabbet_tensor_destroy(tokens);
  rabbet_generation_destroy(generation);
  return 0;
}
