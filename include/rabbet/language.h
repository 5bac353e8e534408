/* Language models in the stable C interface, by the rules of rabbet.h. language.hpp says more of
   each function. A build with RABBET_LANGUAGE off has none of them. */
#ifndef RABBET_LANGUAGE_H
#define RABBET_LANGUAGE_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <rabbet/rabbet.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum rabbet_stop_reason {
  RABBET_STOP_NONE = 0, /* The text has not ended. */
  RABBET_STOP_MAX_TOKENS = 1,
  RABBET_STOP_TOKEN = 2,
  RABBET_STOP_STRING = 3
} rabbet_stop_reason;

typedef struct rabbet_language_model rabbet_language_model;
typedef struct rabbet_sequence rabbet_sequence;
typedef struct rabbet_generate_options rabbet_generate_options;
typedef struct rabbet_generation rabbet_generation;

/* `options` may be NULL. Their keys "context" (tokens) and "cache" ("f16", "f32") are for this
   function alone. A language model is safe from many threads. */
rabbet_status rabbet_language_model_load(const char* path, const rabbet_options* options,
                                         rabbet_language_model** model);
void rabbet_language_model_destroy(rabbet_language_model* model);
int64_t rabbet_language_model_vocabulary(const rabbet_language_model* model);
int64_t rabbet_language_model_context(const rabbet_language_model* model);
int64_t rabbet_language_model_cache_bytes(const rabbet_language_model* model);
/* NULL if it is absent, and otherwise a text that lives as long as the model. */
const char* rabbet_language_model_metadata(const rabbet_language_model* model, const char* key);

/* Texts are `size` bytes of UTF-8, which may hold NUL. Those that come back also end in one. */

/* Gives a new tensor of RABBET_I32 ids. With `special`, control tokens are read as such. */
rabbet_status rabbet_language_model_encode(const rabbet_language_model* model, const char* text,
                                           size_t size, int special, rabbet_tensor** ids);
/* Gives a new text, for rabbet_text_destroy. `size` may be NULL. */
rabbet_status rabbet_language_model_decode(const rabbet_language_model* model, const int32_t* ids,
                                           size_t count, char** text, size_t* size);

/* A cache of its own, for one call at a time. It keeps its model alive. */
rabbet_status rabbet_sequence_create(const rabbet_language_model* model,
                                     rabbet_sequence** sequence);
void rabbet_sequence_destroy(rabbet_sequence* sequence);
/* Appends the tokens, and gives a new RABBET_F32 tensor: [vocabulary], or with `all_logits`
   [count, vocabulary]. If it fails, the sequence stays as it was. */
rabbet_status rabbet_sequence_feed(rabbet_sequence* sequence, const int32_t* ids, size_t count,
                                   int all_logits, rabbet_tensor** logits);
rabbet_status rabbet_sequence_truncate(rabbet_sequence* sequence, int64_t length);
int64_t rabbet_sequence_size(const rabbet_sequence* sequence);
/* Makes the feed in progress, if any, fail soon. Safe from any thread and from a signal handler. */
void rabbet_sequence_cancel(rabbet_sequence* sequence);

/* Keys: "max_tokens" (a number, or "none"), "logit_bias.ID" for a token's id, "repetition_penalty",
   "presence_penalty", "frequency_penalty", "temperature", "top_k", "top_p", "min_p", "seed",
   "logprobs", "special" ("0", "1"), and "stop" and "stop_token", which add one each time. */
rabbet_status rabbet_generate_options_create(rabbet_generate_options** options);
void rabbet_generate_options_destroy(rabbet_generate_options* options);
rabbet_status rabbet_generate_options_set(rabbet_generate_options* options, const char* key,
                                          const char* value);

/* From a text, in front of which goes what the files ask for, or from ids as they are. `options`
   may be NULL. A generation keeps its model alive. */
rabbet_status rabbet_language_model_generate(const rabbet_language_model* model, const char* prompt,
                                             size_t size, const rabbet_generate_options* options,
                                             rabbet_generation** generation);
rabbet_status rabbet_language_model_generate_ids(const rabbet_language_model* model,
                                                 const int32_t* prompt, size_t count,
                                                 const rabbet_generate_options* options,
                                                 rabbet_generation** generation);
void rabbet_generation_destroy(rabbet_generation* generation);
/* Gives whole characters, valid until the next call, or NULL once the text has ended. `size` may be
   NULL. If the context fills first, it gives the text so far and then RABBET_ERROR_LIMIT. */
rabbet_status rabbet_generation_next(rabbet_generation* generation, const char** piece,
                                     size_t* size);
rabbet_stop_reason rabbet_generation_stop_reason(const rabbet_generation* generation);
int64_t rabbet_generation_prompt_size(const rabbet_generation* generation);
/* Gives a new tensor of the RABBET_I32 ids that were generated so far. */
rabbet_status rabbet_generation_tokens(const rabbet_generation* generation, rabbet_tensor** ids);
/* Gives a new RABBET_F64 tensor [n, 3] for the tokens from `start` on. A row holds a token's index,
   an id and its log-probability. Each token's own row is followed by those of its alternatives. */
rabbet_status rabbet_generation_logprobs(const rabbet_generation* generation, int64_t start,
                                         rabbet_tensor** rows);
/* Makes _next fail, now and from now on. Safe from any thread and from a signal handler. */
void rabbet_generation_cancel(rabbet_generation* generation);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
