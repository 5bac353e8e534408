// An encoder's settings, and its tensors by their roles.
#pragma once

#include "formats/decoder/config.h"
#include "formats/decoder/modules.h"
#include "formats/encoder/architectures.h"

namespace rabbet::encoder {

using decoder::Module;

constexpr int64_t kDistanceBuckets = 32;

struct Layer {
  std::string attention_name;
  Module q, k, v, attention_output, attention_norm, up, down, output_norm;
};

struct Network {
  const Architecture* architecture;
  int64_t heads, most_tokens, padding;
  double epsilon;
  Opcode activation;

  Module words, positions, token_types, embedding_norm, distance_bias;
  std::vector<Layer> layers;
  Module pooler, classifier;  // Absent without a head.
  std::vector<OperatorUse> operators;
};

// Fails on a setting that is not understood, and on a tensor that is missing, has another shape,
// or is left over.
Network read_network(const Architecture& architecture, const decoder::Config& config,
                     const TensorsByName& stored);

}  // namespace rabbet::encoder
