// A decoder's tensors by their roles, with their shapes checked.
#pragma once

#include "formats/decoder/modules.h"
#include "formats/decoder/settings.h"

namespace rabbet::decoder {

struct LayerWeights {
  std::string attention_name;
  Module attention_norm, q_norm, k_norm, attention_output, attention_output_norm;
  Module feed_forward_norm, down, feed_forward_output_norm;
  std::vector<Module> qkv;      // Three matrices, or one that has the rows of all.
  std::vector<Module> gate_up;  // Two, or one.
};

struct Weights {
  Module embedding, final_norm, head;
  bool is_tied = false;  // The head has the embedding's matrix.
  std::vector<LayerWeights> layers;
  std::vector<OperatorUse> operators;  // The modules, by their kinds.
};

// These fail if a tensor is missing, has another shape, or is left over.
Weights gguf_weights(const Settings& settings, TensorsByName stored);
Weights hugging_face_weights(const Settings& settings, TensorsByName stored);

// The tensors as they are, by the names that `gguf_weights` looks for.
TensorsByName with_gguf_names(const Weights& weights);

}  // namespace rabbet::decoder
