#include "formats/decoder/architectures.h"

#include <set>

#include "base/error.h"

namespace rabbet::decoder {
namespace {

// clang-format off
constexpr ConfigDefaults kMistralDefaults{
    .vocabulary = 32000, .width = 4096, .inner_width = 14336, .layers = 32, .heads = 32, .groups = 8,
    .context = 131072, .window = 4096};

constexpr Architecture kArchitectures[] = {
    {.model_type = "llama", .name = "llama",
     .defaults = {.vocabulary = 32000, .width = 4096, .inner_width = 11008, .layers = 32,
                  .heads = 32, .context = 2048},
     .biased = Biased::all_if_set, .gguf_interleaved = true},

    {.model_type = "mistral", .name = "llama", .defaults = kMistralDefaults,
     .windowed = Windowed::all},

    {.model_type = "ministral", .name = "llama", .defaults = kMistralDefaults,
     .windowed = Windowed::all},

    {.model_type = "qwen2", .name = "qwen2",
     .defaults = {.vocabulary = 151936, .width = 4096, .inner_width = 22016, .layers = 32,
                  .heads = 32, .groups = 32, .context = 32768, .window = 4096},
     .windowed = Windowed::late, .biased = Biased::qkv},

    {.model_type = "qwen3", .name = "qwen3",
     .defaults = {.vocabulary = 151936, .width = 4096, .inner_width = 22016, .layers = 32,
                  .heads = 32, .groups = 32, .head_size = 128, .context = 32768, .window = 4096},
     .windowed = Windowed::late, .biased = Biased::attention_if_set, .head_norms = true},

    {.model_type = "gemma3_text", .name = "gemma3",
     .defaults = {.vocabulary = 262208, .width = 2304, .inner_width = 9216, .layers = 26, .heads = 8,
                  .groups = 4, .head_size = 256, .context = 131072, .window = 4096,
                  .rotary_base = 1e6, .score_divisor_squared = 256, .tied = true},
     .activation = Opcode::gelu_tanh, .activation_key = "hidden_activation",
     .windowed = Windowed::periodic, .biased = Biased::attention_if_set, .head_norms = true,
     .output_norms = true, .scaled_embedding = true, .norms_less_one = true,
     .gguf_layers_of_other_divisor = 62},

    {.model_type = "phi3", .name = "phi3",
     .defaults = {.vocabulary = 32064, .width = 3072, .inner_width = 8192, .layers = 32, .heads = 32,
                  .context = 4096, .original_context = 4096, .epsilon = 1e-5},
     .windowed = Windowed::all, .fused = true, .partial_rotary = true},
};
// clang-format on

}  // namespace

const Architecture& find_architecture(std::string_view Architecture::* field,
                                      std::string_view value) {
  std::set<std::string_view> known;
  for (const Architecture& row : kArchitectures) {
    if (row.*field == value) return row;
    known.insert(row.*field);
  }
  std::string list;
  for (const std::string_view name : known) (list += list.empty() ? "" : ", ") += name;
  refuse("the architecture '{}' is not supported; these are: {}", value, list);
}

}  // namespace rabbet::decoder
