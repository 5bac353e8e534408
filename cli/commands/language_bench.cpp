// Times a language model: a prompt, and then one token at a time.
#include <algorithm>
#include <random>

#include "commands/language.h"
#include "commands/measurements.h"
#include "commands/profile.h"
#include "io/messages.h"

namespace rabbet::cli {
namespace {

// Enough for a mean, though a step of a large model is long.
constexpr int kProfiledSteps = 20;

struct LanguageTimes {
  double load_ms = 0, first_token_ms = 0;
  double prompt_rate = 0, generate_rate = 0;  // Tokens a second.
  int64_t peak_rss_bytes = 0, used_cache_bytes = 0;
};

std::vector<int32_t> made_up_ids(int64_t count, int64_t vocabulary) {
  std::minstd_rand random;  // NOLINT(cert-msc*): the same each time.
  std::vector<int32_t> ids(count);
  for (int32_t& id : ids) id = static_cast<int32_t>(random() % vocabulary);
  return ids;
}

LanguageOptions options_with_room(const Arguments& arguments, int64_t tokens) {
  LanguageOptions options = arguments.options;
  if (tokens <= options.context) return options;
  if (arguments.language_options.contains("--context")) {
    throw UsageError(
        fmt::format("--context: expected room for --prompt {} and --generate {}, found {}",
                    arguments.prompt_tokens, arguments.generate_tokens, options.context));
  }
  options.context = tokens;
  return options;
}

void time_feeds(Sequence& sequence, std::span<const int32_t> ids, const Arguments& arguments,
                LanguageTimes& times) {
  const auto feed_prompt = [&] {
    sequence.truncate(0);
    sequence.predict(ids.first(arguments.prompt_tokens));
  };
  const auto feed_each = [&] {
    sequence.truncate(arguments.prompt_tokens);
    for (const int32_t& id : ids.last(arguments.generate_tokens)) sequence.predict({&id, 1});
  };
  feed_prompt();  // It makes the plans.
  const std::vector<double> prompt_ms = time_runs(arguments.runs, 1, feed_prompt);
  const std::vector<double> generate_ms = time_runs(arguments.runs, 1, feed_each);
  times.prompt_rate = 1000.0 * arguments.prompt_tokens / quantile(prompt_ms, 0.5);
  times.generate_rate = 1000.0 * arguments.generate_tokens / quantile(generate_ms, 0.5);
}

Json language_json(const LanguageTimes& times, const Arguments& arguments) {
  return Json::object({{"load_ms", times.load_ms},
                       {"first_token_ms", times.first_token_ms},
                       {"prompt_tokens", arguments.prompt_tokens},
                       {"prompt_tokens_per_second", times.prompt_rate},
                       {"generate_tokens", arguments.generate_tokens},
                       {"generate_tokens_per_second", times.generate_rate},
                       {"peak_rss_bytes", times.peak_rss_bytes},
                       {"used_cache_bytes", times.used_cache_bytes}});
}

void print_language_times(const LanguageTimes& times, const Arguments& arguments) {
  const auto print = [](std::string_view label, double value, std::string_view unit) {
    fmt::print("{:<20}{:10.1f} {}\n", label, value, unit);
  };
  constexpr double kMebibyte = 1 << 20;
  print("load", times.load_ms, "ms");
  print("load to first token", times.first_token_ms, "ms");
  print(fmt::format("prompt of {}", arguments.prompt_tokens), times.prompt_rate, "tokens/s");
  print(fmt::format("generating {}", arguments.generate_tokens), times.generate_rate, "tokens/s");
  print("peak memory", times.peak_rss_bytes / kMebibyte, "MiB");
  print("cache in use", times.used_cache_bytes / kMebibyte, "MiB");
}

}  // namespace

void bench_language(const Arguments& arguments) {
  const int64_t tokens = int64_t{arguments.prompt_tokens} + arguments.generate_tokens;
  const LanguageOptions options = options_with_room(arguments, tokens);
  LanguageTimes times;
  std::optional<LanguageModel> model;
  times.load_ms = milliseconds([&] { model.emplace(arguments.model, options); });

  const std::vector<int32_t> ids = made_up_ids(tokens, model->vocabulary());
  Sequence sequence = model->sequence();
  times.first_token_ms = times.load_ms + milliseconds([&] { sequence.predict({ids.data(), 1}); });
  time_feeds(sequence, ids, arguments, times);
  times.peak_rss_bytes = peak_rss_bytes();
  times.used_cache_bytes = model->cache_bytes() / model->context() * tokens;

  const auto [step, inputs] = model->decoding_step(arguments.prompt_tokens);
  const std::optional<RatedProfile> profile =
      profile_if_asked(step, inputs, arguments, kProfiledSteps);
  if (arguments.json) {
    Json json = language_json(times, arguments);
    if (profile) json.add("profile", profile_json(*profile));
    return fmt::print("{}", json.line());
  }
  print_language_times(times, arguments);
  if (profile) print_profile(*profile);
}

}  // namespace rabbet::cli
