#include "commands/language.h"

#include "io/messages.h"

namespace rabbet::cli {

bool is_taken_as_language(const Model& model, const Arguments& arguments) {
  const bool is_language = is_language_model(model);
  const bool names_tensors =
      !arguments.files.empty() || !arguments.shapes.empty() || !arguments.options.signature.empty();
  if (is_language && !names_tensors) return true;
  if (arguments.language_options.empty()) return false;
  const std::string& option = *arguments.language_options.begin();
  if (is_language) throw UsageError(option + " does not go with files, --shape or --signature");
  stop("{} is for language models, and '{}' is none", option, arguments.model);
}

void add_cache(Json& json, const LanguageModel& model, const Arguments& arguments) {
  json.add("context", model.context());
  json.add("cache", name_of(arguments.options.cache));
  json.add("cache_bytes", model.cache_bytes());
}

std::string cache_text(const LanguageModel& model, const Arguments& arguments) {
  return fmt::format("{} of {} for a context of {}; it grows by {} a token",
                     size_text(model.cache_bytes()), name_of(arguments.options.cache),
                     model.context(), size_text(model.cache_bytes() / model.context()));
}

}  // namespace rabbet::cli
