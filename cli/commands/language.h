// What the subcommands do for a language model. A build without RABBET_HAS_LANGUAGE has none of it.
#pragma once

#include "base/json.h"
#include "commands/commands.h"

namespace rabbet::cli {

// Whether to treat the model as a LanguageModel: it is one, and no argument names its tensors.
// Otherwise it fails if an option for language models was given.
bool is_taken_as_language(const Model& model, const Arguments& arguments);

// `context`, `cache` and `cache_bytes`, as members of `json` or as a line.
void add_cache(Json& json, const LanguageModel& model, const Arguments& arguments);
std::string cache_text(const LanguageModel& model, const Arguments& arguments);

void bench_language(const Arguments& arguments);

}  // namespace rabbet::cli
