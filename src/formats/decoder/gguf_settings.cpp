#include "formats/decoder/gguf_settings.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "ir/evaluate.h"

namespace rabbet::decoder {
namespace {

// These change nothing in a decoder's logits.
constexpr std::string_view kIdleKeys[] = {"vocab_size", "pooling_type", "rope.scaling.finetuned",
                                          "attention.layer_norm_epsilon", "tensor_data_layout"};
// Nor do these while they are zero.
constexpr std::string_view kIdleIfZero[] = {"expert_count",
                                            "expert_used_count",
                                            "attn_logit_softcapping",
                                            "final_logit_softcapping",
                                            "attention.max_alibi_bias",
                                            "attention.clamp_kqv"};
// The keys under this name say that the weights are stored in another basis.
constexpr std::string_view kRotatedWeights = "prism.hadamard.";

// A file has keys for few of the tokens that end a text or a turn, so llama.cpp knows them by name.
constexpr std::string_view kStopNames[] = {"<|endoftext|>", "<|end_of_text|>", "<|eot_id|>",
                                           "<|eom_id|>",    "<|im_end|>",      "<|end|>",
                                           "<end_of_turn>"};

// The keys under an architecture's name. It remembers which were asked for.
class OwnKeys {
 public:
  OwnKeys(const gguf::Metadata& metadata, std::string_view architecture)
      : metadata_(metadata), prefix_(fmt::format("{}.", architecture)) {}

  // Its full name.
  const std::string& ask(std::string_view key) {
    return *asked_.insert(prefix_ + std::string(key)).first;
  }
  std::string name_of(std::string_view key) const {
    return fmt::format("key '{}{}'", prefix_, key);
  }
  const gguf::Metadata& metadata() const { return metadata_; }

  int64_t size(std::string_view key, std::optional<int64_t> otherwise = {}) {
    // Some files have one for each layer.
    const Dims sizes = metadata_.integers(ask(key));
    if (sizes.empty() && !otherwise) fail("{} is missing", name_of(key));
    if (std::ranges::adjacent_find(sizes, std::not_equal_to()) != sizes.end()) {
      refuse("{} differs between layers, which is not supported", name_of(key));
    }
    return checked_size(sizes.empty() ? *otherwise : sizes[0], name_of(key));
  }

  double factor(std::string_view key, std::optional<double> otherwise = {}) {
    const auto found = metadata_.real(ask(key));
    if (!found && !otherwise) fail("{} is missing", name_of(key));
    return checked_factor(found ? *found : *otherwise, name_of(key));
  }

  // Zero is how a file says that it has none.
  bool is_set(std::string_view key) { return metadata_.real(ask(key)).value_or(0) != 0; }

  void require(std::string_view key, double value) {
    const double found = metadata_.real(ask(key)).value_or(value);
    if (found != value) refuse("{} is {}, and only {} is supported", name_of(key), found, value);
  }

  void refuse_others() const {
    for (const auto& [key, entry] : metadata_.entries()) {
      const bool is_for_pictures =
          key.starts_with(prefix_ + "vision.") || key.starts_with(prefix_ + "mm.");
      const bool is_unknown = key.starts_with(prefix_) && !asked_.contains(key) && !is_for_pictures;
      if (is_unknown || key.starts_with(kRotatedWeights)) refuse("key '{}' is not supported", key);
    }
  }

 private:
  const gguf::Metadata& metadata_;
  std::string prefix_;
  std::set<std::string> asked_;
};

// Empty if there is no such tensor.
std::optional<Frequencies> slowed_by_tensor(const Frequencies& plain, TensorsByName& stored,
                                            const std::string& name) {
  const auto taken = stored.extract(name);
  if (!taken) return std::nullopt;
  const StoredTensor& factors = taken.mapped();
  if (factors.format != nullptr || factors.shape != Shape{std::ssize(plain)}) {
    fail("tensor '{}': expected {} floats, found the shape {}", name, plain.size(),
         text(factors.shape));
  }
  return slowed(plain, to_reals(factors.data.load()));
}

void apply_yarn(OwnKeys& keys, double base, double factor, Rotary& rotary) {
  keys.require("rope.scaling.yarn_ext_factor", 1);
  const Blend blend{.factor = factor,
                    .original_context = rotary.original_context,
                    .few_turns = keys.factor("rope.scaling.yarn_beta_slow", kYarnFewTurns),
                    .many_turns = keys.factor("rope.scaling.yarn_beta_fast", kYarnManyTurns)};
  const bool truncate =
      keys.metadata().boolean(keys.ask("rope.scaling.yarn_truncate")).value_or(true);
  rotary.frequencies = yarn_frequencies(rotary.frequencies, base, blend, truncate);
  rotary.amplitude *= keys.factor("rope.scaling.yarn_attn_factor", yarn_amplitude(factor));
}

void read_rotaries(OwnKeys& keys, TensorsByName& stored, Settings& settings) {
  const int64_t features = keys.size("rope.dimension_count", settings.head_size);
  if (features > settings.head_size)
    fail("{} exceeds the size of a head", keys.name_of("rope.dimension_count"));
  const double base = keys.factor("rope.freq_base", ConfigDefaults().rotary_base);
  Rotary rotary{.frequencies = plain_frequencies(base, features),
                .original_context =
                    keys.size("rope.scaling.original_context_length", settings.trained_context),
                .amplitude = keys.factor("rope.scaling.attn_factor", 1)};

  double factor = 1;
  for (const std::string_view key : {"rope.scale_linear", "rope.scaling.factor"}) {
    if (keys.is_set(key)) factor = keys.factor(key);
  }
  const std::string type = keys.metadata().string(keys.ask("rope.scaling.type")).value_or("linear");
  if (type == "linear" || type == "longrope") {
    rotary.frequencies = slowed(rotary.frequencies, factor);
  } else if (type == "yarn") {
    apply_yarn(keys, base, factor, rotary);
  } else if (type != "none") {
    refuse("the rotary scaling '{}' is not supported", type);
  }

  // Llama 3's scaling and LongRoPE come as tensors of divisors.
  const Frequencies common = slowed_by_tensor(rotary.frequencies, stored, "rope_freqs.weight")
                                 .value_or(rotary.frequencies);
  const auto short_ones = slowed_by_tensor(common, stored, "rope_factors_short.weight");
  const auto long_ones = slowed_by_tensor(common, stored, "rope_factors_long.weight");
  if ((short_ones || long_ones || type == "longrope") && !(short_ones && long_ones)) {
    fail("LongRoPE needs the tensors 'rope_factors_short.weight' and 'rope_factors_long.weight'");
  }
  rotary.frequencies = short_ones.value_or(common);
  rotary.long_frequencies = long_ones.value_or(Frequencies());

  settings.rotary = settings.window_rotary = rotary;
  if (settings.architecture->windowed != Windowed::periodic) return;
  settings.window_rotary = {
      plain_frequencies(keys.factor("rope.freq_base_swa", kUsualWindowBase), features)};
}

std::vector<bool> windowed_layers(OwnKeys& keys, const Settings& settings, int64_t layers) {
  constexpr std::string_view kKey = "attention.sliding_window_pattern";
  const Dims pattern = keys.metadata().integers(keys.ask(kKey));
  if (settings.window == 0) return std::vector<bool>(layers);
  if (!pattern.empty()) {
    if (!keys.metadata().entries().at(keys.ask(kKey)).is_array)
      return periodic_windows(layers, keys.size(kKey));
    if (std::ssize(pattern) != layers)
      fail("{} lists {} layers, not {}", keys.name_of(kKey), pattern.size(), layers);
    return {pattern.begin(), pattern.end()};
  }
  const Windowed rule = settings.architecture->windowed;
  if (rule == Windowed::late)
    refuse("the model has a sliding window, but no {}", keys.name_of(kKey));
  return rule == Windowed::periodic ? periodic_windows(layers, kUsualPeriod)
                                    : std::vector(layers, true);
}

int64_t vocabulary_in(const TensorsByName& stored) {
  const auto found = stored.find("token_embd.weight");
  if (found == stored.end()) fail("tensor 'token_embd.weight' is missing");
  const Shape& shape = found->second.shape;
  return checked_size(shape.empty() ? 0 : shape[0], "the vocabulary");
}

}  // namespace

const Architecture& architecture_of(const gguf::Metadata& metadata) {
  const auto name = metadata.string("general.architecture");
  if (!name) fail("key 'general.architecture' is missing");
  const std::string kind = metadata.string("general.type").value_or("model");
  if (kind != "model") refuse("this GGUF file is of the type '{}', and not a model", kind);
  return find_architecture(&Architecture::name, *name);
}

Settings read_settings(const gguf::Metadata& metadata, TensorsByName& stored) {
  const Architecture& architecture = architecture_of(metadata);
  OwnKeys keys(metadata, architecture.name);
  for (const std::string_view key : kIdleKeys) keys.ask(key);
  for (const std::string_view key : kIdleIfZero) keys.require(key, 0);
  keys.require("attention.causal", 1);

  const auto has = [&](std::string_view name) { return stored.contains(name); };
  Settings s{.architecture = &architecture,
             .vocabulary = vocabulary_in(stored),
             .width = keys.size("embedding_length"),
             .inner_width = keys.size("feed_forward_length"),
             .heads = keys.size("attention.head_count"),
             .trained_context = keys.size("context_length"),
             .epsilon = keys.factor("attention.layer_norm_rms_epsilon"),
             .activation = architecture.activation,
             .interleaved = architecture.gguf_interleaved,
             .tied = true,
             .qkv_bias = has("blk.0.attn_q.bias") || has("blk.0.attn_qkv.bias"),
             .output_bias = has("blk.0.attn_output.bias"),
             .feed_forward_bias = has("blk.0.ffn_down.bias")};
  s.groups = keys.size("attention.head_count_kv", s.heads);
  s.head_size = keys.size("attention.key_length", s.width / s.heads);
  keys.require("attention.value_length", static_cast<double>(s.head_size));
  const int64_t layers = keys.size("block_count");
  check_sizes(s, layers);

  const bool by_width = layers == architecture.gguf_layers_of_other_divisor;
  s.score_scale = keys.is_set("attention.scale")
                      ? keys.factor("attention.scale")
                      : 1 / std::sqrt(by_width ? s.width / s.heads : s.head_size);
  if (keys.is_set("attention.sliding_window")) s.window = keys.size("attention.sliding_window");
  s.windowed = windowed_layers(keys, s, layers);
  read_rotaries(keys, stored, s);
  keys.refuse_others();
  return s;
}

Dims stop_tokens_of(const gguf::Metadata& metadata) {
  Dims tokens;
  for (const std::string_view kind : {"eos", "eot", "eom"}) {
    const auto token = metadata.integer(fmt::format("tokenizer.ggml.{}_token_id", kind));
    if (token) tokens.push_back(*token);
  }
  const gguf::Strings names = metadata.strings("tokenizer.ggml.tokens");
  for (int64_t token = 0; token < std::ssize(names.items); ++token) {
    if (std::ranges::count(kStopNames, names.items[token]) > 0) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace rabbet::decoder
