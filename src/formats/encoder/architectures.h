// How encoders differ.
#pragma once

#include "ir/value_ops.h"

namespace rabbet::encoder {

// What config.json calls each setting.
struct SettingKeys {
  std::string_view width, inner_width, layers, heads, activation;
};

// What the file calls each module of a layer. They come after `layers`, its number and a dot.
struct LayerNames {
  std::string_view layers, q, k, v, attention_output, attention_norm, up, down, output_norm;
};

// A sequence's logits are classifier(activation(pooler(its first token))).
struct Head {
  std::string_view pooler;
  Value (*activation)(Value);
  std::string_view classifier;
};

enum class TokenTypes : uint8_t { none, all_zero, input };

struct Architecture {
  std::string_view model_type;
  std::string_view root;  // In front of the encoder's names, in a model that has a head.
  const SettingKeys* keys;
  const LayerNames* names;
  Head head;
  TokenTypes token_types;
  bool counts_from_padding = false;  // Positions start after the padding's id, and skip padding.
  bool distance_bias = false;        // Each head has a score for the distance to a key.
};

// Null if there is none.
const Architecture* find_architecture(std::string_view model_type);

}  // namespace rabbet::encoder
