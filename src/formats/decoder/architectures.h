// How the architectures differ from one another, as one row each.
#pragma once

#include "ir/program.h"

namespace rabbet::decoder {

// Which layers see only a window of tokens, where the file does not list them.
enum class Windowed : uint8_t {
  none,
  all,
  late,      // With "use_sliding_window", those from "max_window_layers" on.
  periodic,  // All but the last of each period. They turn by angles of their own.
};

// Which projections have a bias in a Hugging Face folder.
enum class Biased : uint8_t {
  none,
  qkv,
  attention_if_set,  // All four, with "attention_bias".
  all_if_set,        // Also the others, with "mlp_bias".
};

// What transformers takes for keys that config.json lacks. A zero follows from the other sizes, or
// means none.
struct ConfigDefaults {
  int64_t vocabulary, width, inner_width, layers, heads, groups = 0, head_size = 0;
  int64_t context, original_context = 0, window = 0;
  double epsilon = 1e-6, rotary_base = 1e4;
  int64_t score_divisor_squared = 0;  // "query_pre_attn_scalar", if it has that.
  bool tied = false;
};

struct Architecture {
  std::string_view model_type;  // In config.json.
  std::string_view name;        // In GGUF, and in a model's metadata.
  ConfigDefaults defaults;

  Opcode activation = Opcode::silu;
  std::string_view activation_key = "hidden_act";
  Windowed windowed = Windowed::none;
  Biased biased = Biased::none;
  bool head_norms = false;        // Each head of the queries and keys is normalized.
  bool output_norms = false;      // So is what each half of a layer adds to the residual.
  bool scaled_embedding = false;  // By the root of the width.
  bool fused = false;             // One matrix gives q, k and v, and one the gate and its operand.
  bool partial_rotary = false;    // Its config may leave some features unturned.
  bool norms_less_one = false;    // In safetensors. GGUF's converter adds the one.
  bool gguf_interleaved = false;  // GGUF's converter orders q and k so that neighbours turn.
  // GGUF does not record the scores' divisor. With so many layers it is the root of width / heads.
  int64_t gguf_layers_of_other_divisor = 0;
};

// The first row whose `field` has this value. Refuses an unknown one, and lists the known.
const Architecture& find_architecture(std::string_view Architecture::* field,
                                      std::string_view value);

}  // namespace rabbet::decoder
