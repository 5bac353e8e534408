#include "formats/decoder/config_settings.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace rabbet::decoder {
namespace {

struct ActivationName {
  std::string_view name;
  Opcode opcode;
};
constexpr ActivationName kActivations[] = {{"silu", Opcode::silu},
                                           {"swish", Opcode::silu},
                                           {"gelu", Opcode::gelu},
                                           {"gelu_new", Opcode::gelu_tanh},
                                           {"gelu_pytorch_tanh", Opcode::gelu_tanh}};

// Each of them changes the answer in a way that the decoder does not follow.
constexpr std::string_view kQuantizedObjects[] = {"quantization_config", "quantization",
                                                  "compression_config"};
constexpr std::string_view kRefusedObjects[] = {"per_layer_config"};
constexpr std::string_view kRefusedNumbers[] = {
    "num_local_experts", "num_experts", "attn_logit_softcapping", "final_logit_softcapping"};
constexpr std::string_view kRefusedFlags[] = {"use_bidirectional_attention", "rope_interleaved"};

// clang-format off
constexpr std::string_view kRotaryKeys[] = {
    "rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", "attention_factor",
    "original_max_position_embeddings", "low_freq_factor", "high_freq_factor", "beta_fast",
    "beta_slow", "mscale", "mscale_all_dim", "truncate", "short_factor", "long_factor",
    // Published models have these, and transformers ignores them.
    "finetuned", "attn_factor"};
// clang-format on

constexpr std::string_view kFullLayer = "full_attention", kWindowedLayer = "sliding_attention";
constexpr int64_t kUsualFirstWindowed = 28;

[[noreturn]] void refuse_setting(const Config& config, std::string_view key) {
  refuse("{} is not supported", config.name_of(key));
}

void refuse_other_designs(const Config& config) {
  for (const std::string_view key : kQuantizedObjects) {
    if (!config.object(key).keys().empty())
      refuse("{} is not supported: the model is quantized already", config.name_of(key));
  }
  for (const std::string_view key : kRefusedObjects) {
    if (!config.object(key).keys().empty()) refuse_setting(config, key);
  }
  for (const std::string_view key : kRefusedNumbers) {
    if (config.real(key).value_or(0) != 0) refuse_setting(config, key);
  }
  for (const std::string_view key : kRefusedFlags) {
    if (config.boolean(key).value_or(false)) refuse_setting(config, key);
  }
  if (config.boolean("is_causal") == false) refuse("{} must be true", config.name_of("is_causal"));
}

int64_t size_in(const Config& config, std::string_view key, int64_t otherwise) {
  return checked_size(config.integer(key).value_or(otherwise), config.name_of(key));
}

double factor_in(const Config& config, std::string_view key, std::optional<double> otherwise = {}) {
  const std::optional<double> factor = config.has(key) ? config.real(key) : otherwise;
  if (!factor) fail("{} is missing", config.name_of(key));
  return checked_factor(*factor, config.name_of(key));
}

Opcode activation_in(const Config& config, const Architecture& architecture) {
  const auto name = config.string(architecture.activation_key);
  return name ? activation_named(*name) : architecture.activation;
}

int64_t window_in(const Config& config, const Architecture& architecture) {
  const bool is_used = architecture.windowed == Windowed::late
                           ? config.boolean("use_sliding_window").value_or(false)
                           : architecture.windowed != Windowed::none;
  if (!is_used || config.is_null("sliding_window")) return 0;
  return config.has("sliding_window") ? size_in(config, "sliding_window", 0)
                                      : architecture.defaults.window;
}

std::vector<bool> listed_windows(const Config& config, int64_t layers) {
  std::vector<bool> windowed;
  for (const std::string& type : config.strings("layer_types")) {
    if (type != kFullLayer && type != kWindowedLayer) {
      refuse("the layer type '{}' is not supported", type);
    }
    windowed.push_back(type == kWindowedLayer);
  }
  if (std::ssize(windowed) != layers) {
    fail("{} lists {} layers, not {}", config.name_of("layer_types"), windowed.size(), layers);
  }
  return windowed;
}

std::vector<bool> windowed_layers(const Config& config, const Settings& settings, int64_t layers) {
  if (config.has("layer_types")) return listed_windows(config, layers);
  const Windowed rule = settings.architecture->windowed;
  if (rule == Windowed::periodic) {
    return periodic_windows(layers, size_in(config, "sliding_window_pattern", kUsualPeriod));
  }
  const int64_t first = rule == Windowed::late
                            ? config.integer("max_window_layers").value_or(kUsualFirstWindowed)
                            : 0;
  std::vector<bool> windowed(layers);
  for (int64_t i = 0; i < layers; ++i) windowed[i] = settings.window > 0 && i >= first;
  return windowed;
}

int64_t turned_features(const Config& config, const Config& rope, const Settings& settings) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const Config& place = rope.has(kKey) ? rope : config;
  const double share = factor_in(place, kKey, 1);
  if (share > 1 || (share < 1 && !settings.architecture->partial_rotary))
    refuse_setting(place, kKey);
  return static_cast<int64_t>(static_cast<double>(settings.head_size) * share);
}

int64_t original_context_in(const Config& config, const Config& rope, const Settings& settings) {
  constexpr std::string_view kKey = "original_max_position_embeddings";
  const int64_t own = settings.architecture->defaults.original_context;
  return size_in(config, kKey, own > 0 ? own : size_in(rope, kKey, settings.trained_context));
}

double yarn_amplitude_in(const Config& rope, double factor) {
  const double own = rope.real("mscale").value_or(0), all = rope.real("mscale_all_dim").value_or(0);
  return own != 0 && all != 0 ? yarn_amplitude(factor, own) / yarn_amplitude(factor, all)
                              : yarn_amplitude(factor);
}

// `rope` is one set of rotary parameters within `config`.
Rotary rotary_in(const Config& config, const Config& rope, double usual_base,
                 const Settings& settings) {
  for (const std::string& key : rope.keys()) {
    if (std::ranges::count(kRotaryKeys, key) == 0) refuse_setting(rope, key);
  }
  const double base = factor_in(rope, "rope_theta", usual_base);
  const Frequencies plain = plain_frequencies(base, turned_features(config, rope, settings));
  const std::string type =
      rope.string("rope_type").value_or(rope.string("type").value_or("default"));
  if (type == "default") return {.frequencies = plain, .base = base};
  if (type == "linear")
    return {.frequencies = slowed(plain, factor_in(rope, "factor")), .base = base};

  const int64_t original = original_context_in(config, rope, settings);
  if (type == "llama3") {
    const Blend blend{.factor = factor_in(rope, "factor"),
                      .original_context = original,
                      .few_turns = factor_in(rope, "low_freq_factor"),
                      .many_turns = factor_in(rope, "high_freq_factor")};
    return {.frequencies = llama3_frequencies(plain, blend), .base = base};
  }
  const double factor =
      factor_in(rope, "factor",
                static_cast<double>(settings.trained_context) / static_cast<double>(original));
  // The first Phi-3 models called it "su" or "yarn".
  if (type == "longrope" || type == "su" || (type == "yarn" && rope.has("long_factor"))) {
    return {.frequencies = slowed(plain, rope.reals("short_factor")),
            .long_frequencies = slowed(plain, rope.reals("long_factor")),
            .original_context = original,
            .amplitude = factor_in(rope, "attention_factor", long_rope_amplitude(factor, original)),
            .base = base};
  }
  if (type != "yarn") refuse("the rotary scaling '{}' is not supported", type);
  const Blend blend{.factor = factor,
                    .original_context = original,
                    .few_turns = factor_in(rope, "beta_slow", kYarnFewTurns),
                    .many_turns = factor_in(rope, "beta_fast", kYarnManyTurns)};
  return {
      .frequencies = yarn_frequencies(plain, base, blend, rope.boolean("truncate").value_or(true)),
      .original_context = original,
      .amplitude = factor_in(rope, "attention_factor", yarn_amplitude_in(rope, factor)),
      .base = base,
      .yarn_factor = factor};
}

// "rope_parameters" has taken the place of "rope_scaling" and "rope_theta".
void read_rotaries(const Config& config, Settings& settings) {
  const Architecture& architecture = *settings.architecture;
  const bool has_two = architecture.windowed == Windowed::periodic;
  const Config parameters = config.object("rope_parameters"),
               scaling = config.object("rope_scaling");
  if (has_two && !parameters.keys().empty() && !parameters.has(kFullLayer) &&
      !parameters.has(kWindowedLayer)) {
    refuse("{} must be given for each type of layer", config.name_of("rope_parameters"));
  }
  const Config full = has_two ? parameters.object(kFullLayer) : parameters;
  const double base = factor_in(full, "rope_theta",
                                factor_in(config, "rope_theta", architecture.defaults.rotary_base));
  settings.rotary = rotary_in(config, scaling.keys().empty() ? full : scaling, base, settings);
  settings.window_rotary =
      has_two ? rotary_in(config, parameters.object(kWindowedLayer),
                          factor_in(config, "rope_local_base_freq", kUsualWindowBase), settings)
              : settings.rotary;
}

void read_biases(const Config& config, Settings& settings) {
  const Biased rule = settings.architecture->biased;
  settings.output_bias = (rule == Biased::attention_if_set || rule == Biased::all_if_set) &&
                         config.boolean("attention_bias").value_or(false);
  settings.qkv_bias = settings.output_bias || rule == Biased::qkv;
  settings.feed_forward_bias =
      rule == Biased::all_if_set && config.boolean("mlp_bias").value_or(false);
}

Settings text_settings(const Config& config, const Architecture& architecture) {
  const ConfigDefaults& usual = architecture.defaults;
  Settings s{.architecture = &architecture,
             .vocabulary = size_in(config, "vocab_size", usual.vocabulary),
             .width = size_in(config, "hidden_size", usual.width),
             .inner_width = size_in(config, "intermediate_size", usual.inner_width),
             .heads = size_in(config, "num_attention_heads", usual.heads),
             .trained_context = size_in(config, "max_position_embeddings", usual.context),
             .epsilon = factor_in(config, "rms_norm_eps", usual.epsilon),
             .activation = activation_in(config, architecture),
             .window = window_in(config, architecture),
             .tied = config.boolean("tie_word_embeddings").value_or(usual.tied),
             .norms_less_one = architecture.norms_less_one};
  const auto size_or_derived = [&](std::string_view key, int64_t own, int64_t derived) {
    return size_in(config, key, own > 0 && !config.is_null(key) ? own : derived);
  };
  s.groups = size_or_derived("num_key_value_heads", usual.groups, s.heads);
  s.head_size = size_or_derived("head_dim", usual.head_size, s.width / s.heads);
  const int64_t layers = size_in(config, "num_hidden_layers", usual.layers);
  check_sizes(s, layers);

  s.score_scale =
      1 / std::sqrt(usual.score_divisor_squared > 0
                        ? factor_in(config, "query_pre_attn_scalar", usual.score_divisor_squared)
                        : static_cast<double>(s.head_size));
  s.windowed = windowed_layers(config, s, layers);
  if (s.window == 0 && std::ranges::count(s.windowed, true) > 0) {
    refuse("config.json: some layers are '{}', but the model uses no 'sliding_window'",
           kWindowedLayer);
  }
  read_rotaries(config, s);
  read_biases(config, s);
  return s;
}

}  // namespace

Opcode activation_named(std::string_view name) {
  const ActivationName* found = std::ranges::find(kActivations, name, &ActivationName::name);
  if (found == std::end(kActivations)) refuse("the activation '{}' is not supported", name);
  return found->opcode;
}

Settings read_settings(const Config& file) {
  const auto type = file.string("model_type");
  if (!type) fail("{} is missing", file.name_of("model_type"));
  // A model that also sees pictures keeps its decoder's settings apart.
  const bool is_nested = *type == "gemma3";
  const Architecture& architecture =
      find_architecture(&Architecture::model_type, is_nested ? "gemma3_text" : *type);
  const Config config = is_nested ? file.object("text_config") : file;
  refuse_other_designs(file);
  refuse_other_designs(config);
  return text_settings(config, architecture);
}

}  // namespace rabbet::decoder
