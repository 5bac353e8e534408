#include "formats/encoder/network.h"

#include <algorithm>

#include "base/error.h"
#include "formats/decoder/config_settings.h"

namespace rabbet::encoder {
namespace {

using decoder::Config;

// What only pretraining uses.
constexpr std::string_view kPretrainingParts[] = {"cls.", "lm_head.", "vocab_",
                                                  "discriminator_predictions.", "generator_"};
// Rows of 0, 1, 2, ... and of zeros, which old versions of transformers saved.
constexpr std::string_view kSavedTables[] = {".position_ids", ".token_type_ids"};

void refuse_other_designs(const Config& config) {
  const auto refuse_if = [&](bool is_set, std::string_view key) {
    if (is_set) refuse("{} is not supported", config.name_of(key));
  };
  for (const std::string_view key : {"auto_map", "quantization_config"}) {
    refuse_if(!config.object(key).keys().empty(), key);
  }
  for (const std::string_view key : {"is_decoder", "add_cross_attention", "is_causal"}) {
    refuse_if(config.boolean(key).value_or(false), key);
  }
  if (config.string("position_embedding_type").value_or("absolute") != "absolute") {
    refuse("{} must be 'absolute'", config.name_of("position_embedding_type"));
  }
}

int64_t size_in(const Config& config, std::string_view key, std::optional<int64_t> otherwise = {}) {
  const std::optional<int64_t> size = config.has(key) ? config.integer(key) : otherwise;
  if (!size) fail("{} is missing", config.name_of(key));
  return decoder::checked_size(*size, config.name_of(key));
}

// Those that transformers would use, by its names for them.
TensorsByName used_tensors(const TensorsByName& stored, const std::string& root, const Head* head) {
  const std::string pooler = root + "pooler.dense";
  const bool has_pooler = head != nullptr && head->pooler == pooler;
  TensorsByName used;
  for (const auto& [name, tensor] : stored) {
    const std::string_view whole = name;
    const auto begins = [&](std::string_view part) { return whole.starts_with(part); };
    const auto ends = [&](std::string_view part) { return whole.ends_with(part); };
    if (std::ranges::any_of(kPretrainingParts, begins) || std::ranges::any_of(kSavedTables, ends) ||
        (begins(pooler) && !has_pooler)) {
      continue;
    }
    const std::string module = name.substr(0, name.rfind('.'));
    used.emplace(ends(".gamma")  ? module + ".weight"
                 : ends(".beta") ? module + ".bias"
                                 : name,
                 tensor);
  }
  return used;
}

Layer take_layer(decoder::Modules& modules, const std::string& prefix, const LayerNames& names,
                 int64_t width, int64_t inner_width) {
  const auto take = [&](std::string_view name, const Shape& shape) {
    return modules.take(shape.size() == 1 ? "LayerNorm" : "Linear", prefix + std::string(name),
                        shape, /*biased=*/true);
  };
  const Shape square{width, width}, row{width};
  modules.count_use("Attention", prefix + "attention");
  return {.attention_name = prefix + "attention",
          .q = take(names.q, square),
          .k = take(names.k, square),
          .v = take(names.v, square),
          .attention_output = take(names.attention_output, square),
          .attention_norm = take(names.attention_norm, row),
          .up = take(names.up, {inner_width, width}),
          .down = take(names.down, {width, inner_width}),
          .output_norm = take(names.output_norm, row)};
}

int64_t labels_in(const Config& config) {
  constexpr int64_t kUsualLabels = 2;
  const int64_t named = std::ssize(config.object("id2label").keys());
  return size_in(config, "num_labels", named > 0 ? named : kUsualLabels);
}

}  // namespace

Network read_network(const Architecture& architecture, const Config& config,
                     const TensorsByName& stored) {
  constexpr double kUsualEpsilon = 1e-12;
  refuse_other_designs(config);
  const SettingKeys& keys = *architecture.keys;
  const int64_t width = size_in(config, keys.width), layers = size_in(config, keys.layers);
  const int64_t places = size_in(config, "max_position_embeddings");
  Network network{
      .architecture = &architecture,
      .heads = size_in(config, keys.heads),
      .most_tokens = places,
      .padding = config.integer("pad_token_id").value_or(1),
      .epsilon = decoder::checked_factor(config.real("layer_norm_eps").value_or(kUsualEpsilon),
                                         config.name_of("layer_norm_eps")),
      .activation = decoder::activation_named(config.string(keys.activation).value_or("gelu"))};
  if (width % network.heads != 0) fail("{} heads cannot share {} features", network.heads, width);
  if (architecture.counts_from_padding) {
    if (network.padding < 0 || network.padding >= places) {
      fail("{} is no position", config.name_of("pad_token_id"));
    }
    network.most_tokens -= network.padding + 1;
  }

  const bool has_head = std::ranges::any_of(config.strings("architectures"), [](const auto& name) {
    return name.ends_with("ForSequenceClassification");
  });
  const bool is_bare = stored.contains("embeddings.word_embeddings.weight");
  const std::string root(is_bare ? "" : architecture.root);
  decoder::Modules modules(used_tensors(stored, root, has_head ? &architecture.head : nullptr));
  const auto table = [&](std::string_view name, int64_t rows) {
    return modules.take("Embedding", fmt::format("{}embeddings.{}", root, name), {rows, width});
  };
  network.words = table("word_embeddings", size_in(config, "vocab_size"));
  network.positions = table("position_embeddings", places);
  if (architecture.token_types != TokenTypes::none) {
    network.token_types = table("token_type_embeddings", size_in(config, "type_vocab_size", 2));
  }
  network.embedding_norm = modules.take("LayerNorm", root + "embeddings.LayerNorm", {width}, true);
  if (architecture.distance_bias) {
    network.distance_bias = modules.take("Embedding", root + "encoder.relative_attention_bias",
                                         {kDistanceBuckets, network.heads});
  }
  for (int64_t i = 0; i < layers; ++i) {
    const std::string prefix = fmt::format("{}{}{}.", root, architecture.names->layers, i);
    network.layers.push_back(
        take_layer(modules, prefix, *architecture.names, width, size_in(config, keys.inner_width)));
  }
  if (has_head) {
    const Head& head = architecture.head;
    network.pooler = modules.take("Linear", std::string(head.pooler), {width, width}, true);
    network.classifier =
        modules.take("Linear", std::string(head.classifier), {labels_in(config), width}, true);
  }
  network.operators = modules.finish(architecture.model_type);
  return network;
}

}  // namespace rabbet::encoder
