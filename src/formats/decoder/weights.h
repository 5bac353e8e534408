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
  bool is_tied = false;    // The head has the embedding's matrix.
  std::string head_name;   // In the file, if that has or had a matrix for it.
  bool is_nested = false;  // In a folder of a model that also sees.
  std::vector<LayerWeights> layers;
  std::vector<OperatorUse> operators;  // The modules, by their kinds.
};

// Where transformers has the decoder's modules and its head: alone, or in either layout of a model
// that also sees.
struct Nesting {
  std::string_view decoder, head;
};
inline constexpr Nesting kNestings[] = {{"model.", "lm_head"},
                                        {"language_model.model.", "language_model.lm_head"},
                                        {"model.language_model.", "lm_head"},
                                        {"", "lm_head"}};

// These fail if a tensor is missing, has another shape, or is left over.
Weights gguf_weights(const Settings& settings, TensorsByName stored);
Weights hugging_face_weights(const Settings& settings, TensorsByName stored);

// True if the file holds two copies of the matrix that the embedding and the head share. Only
// training tells those from one, so only it pays for comparing them.
bool has_twin_head(const Settings& settings, const Weights& weights);

// The tensors as they are, by the names that `gguf_weights` looks for.
TensorsByName with_gguf_names(const Weights& weights);

struct LinearName {
  std::string_view name;  // Within its layer.
  int64_t rows;
};
// The matrices that multiply one value. The file may have joined what transformers keeps apart.
struct LinearGroup {
  int64_t layer;  // -1 for the head.
  std::span<Module> own;
  std::vector<LinearName> names;  // In transformers.
  Dims rows;                      // Of each matrix, where they are apart.
  int64_t paired = 0;             // So many of the first are heads whose neighbours turn together.
};
// Those of each layer, and last the head.
std::vector<LinearGroup> linear_groups(const Settings& settings, Weights& weights);

}  // namespace rabbet::decoder
