#include "formats/decoder/peft_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/scope_exit.h"
#include "base/watch.h"
#include "formats/decoder/settings.h"

namespace rabbet::decoder {
namespace {

// Those that are read, and those that change nothing once an adapter is trained: its tensors say
// which modules have one. Any other must be switched off.
// clang-format off
constexpr std::string_view kLoraKeys[] = {
    "peft_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "bias",
    "init_lora_weights",
    "auto_mapping", "base_model_name_or_path", "revision", "task_type", "inference_mode",
    "peft_version", "lora_dropout", "target_modules", "exclude_modules", "layers_to_transform",
    "layers_pattern", "fan_in_fan_out", "megatron_core", "qalora_group_size", "eva_config",
    "runtime_config", "ensure_weight_tying"};
// clang-format on
// The other ways to start an adapter also change the model's own weights.
constexpr std::string_view kPlainStarts[] = {"gaussian", "eva", "orthogonal"};
constexpr int64_t kUsualRank = 8;
constexpr double kUsualAlpha = 8;
// These bound the time that matching takes.
constexpr size_t kMostPatterns = 2048;
constexpr int kMostMatchSteps = 10000;

// As in PEFT, a pattern is a regular expression for the last parts of a name.
bool ends_as(const std::string& module, const std::string& pattern, const Config& patterns) {
  const std::string whole =
      fmt::format(R"((*LIMIT_MATCH={})(.*\.)?({})$)", kMostMatchSteps, pattern);
  const auto bytes = [](const std::string& text) {
    return reinterpret_cast<PCRE2_SPTR>(text.data());
  };
  int problem = 0;
  PCRE2_SIZE place = 0;
  pcre2_code* const code =
      pcre2_compile(bytes(whole), whole.size(), PCRE2_ANCHORED, &problem, &place, nullptr);
  pcre2_match_data* const data = pcre2_match_data_create(1, nullptr);
  const ScopeExit release([&] {
    pcre2_match_data_free(data);
    pcre2_code_free(code);
  });
  if (data == nullptr) throw std::bad_alloc();
  if (code == nullptr) fail("{} is no regular expression", patterns.name_of(pattern));
  const int found = pcre2_match(code, bytes(module), module.size(), 0, 0, data, nullptr);
  if (found < PCRE2_ERROR_NOMATCH) refuse("{} takes too long to match", patterns.name_of(pattern));
  return found >= 0;
}

// The first that matches, if any.
std::optional<std::string> pattern_for(const std::string& module, const Config& patterns) {
  const std::vector<std::string> keys = patterns.keys();
  if (keys.size() > kMostPatterns)
    refuse("{} has more than {} patterns", kAdapterConfigName, kMostPatterns);
  for (const std::string& key : keys) {
    check_watch();
    if (ends_as(module, key, patterns)) return key;
  }
  return {};
}

// Other readers expect a whole number wherever it is one.
Json alpha_of(const LoraSize& size) {
  constexpr double kLargestWhole = 1e9;
  const double alpha = size.scale * static_cast<double>(size.rank);
  const bool is_whole = alpha == std::floor(alpha) && std::abs(alpha) < kLargestWhole;
  return is_whole ? Json(static_cast<int64_t>(alpha)) : Json(alpha);
}

}  // namespace

void expect_plain_lora(const Config& config) {
  const auto expect = [&](std::string_view key, const std::string& found, std::string_view plain) {
    if (found != plain)
      refuse("{} is '{}', but only '{}' is supported", config.name_of(key), found, plain);
  };
  expect("peft_type", config.string("peft_type").value_or(""), "LORA");
  expect("bias", config.string("bias").value_or("none"), "none");
  for (const std::string& key : config.keys()) {
    if (std::ranges::count(kLoraKeys, key) == 0 && config.is_on(key))
      refuse("{} is not supported", config.name_of(key));
  }
  constexpr std::string_view kStart = "init_lora_weights";
  if (config.is_string(kStart) && std::ranges::count(kPlainStarts, *config.string(kStart)) == 0) {
    refuse(
        "{} is '{}', which is not supported: such an adapter may need other weights than the "
        "model's own",
        config.name_of(kStart), *config.string(kStart));
  }
}

LoraSize lora_size(const Config& config, const std::string& module) {
  const Config ranks = config.object("rank_pattern"), alphas = config.object("alpha_pattern");
  const auto own_rank = pattern_for(module, ranks), own_alpha = pattern_for(module, alphas);
  const int64_t rank =
      checked_size((own_rank ? ranks.integer(*own_rank) : config.integer("r")).value_or(kUsualRank),
                   own_rank ? ranks.name_of(*own_rank) : config.name_of("r"));
  const double alpha =
      (own_alpha ? alphas.real(*own_alpha) : config.real("lora_alpha")).value_or(kUsualAlpha);
  const auto real_rank = static_cast<double>(rank);
  const bool by_root = config.boolean("use_rslora").value_or(false);
  return {rank, alpha / (by_root ? std::sqrt(real_rank) : real_rank)};
}

std::string lora_config_text(std::span<const AdaptedModule> modules, const std::string& base) {
  const LoraSize usual = modules.back().size;
  Json targets = Json::array(), ranks = Json::object(), alphas = Json::object();
  std::set<std::string_view> listed;
  for (const auto& [name, kind, size] : modules) {
    const std::string& target = kind.empty() ? name : kind;
    if (listed.insert(target).second) targets.push(target);
    if (size.rank == usual.rank && size.scale == usual.scale) continue;
    ranks.add(name, size.rank);
    alphas.add(name, alpha_of(size));
  }
  return Json::object({{"peft_type", "LORA"},
                       {"task_type", "CAUSAL_LM"},
                       {"base_model_name_or_path", base.empty() ? Json() : Json(base)},
                       {"r", usual.rank},
                       {"lora_alpha", alpha_of(usual)},
                       {"target_modules", targets},
                       {"rank_pattern", ranks},
                       {"alpha_pattern", alphas},
                       {"bias", "none"}})
      .line();
}

}  // namespace rabbet::decoder
