#include "formats/encoder/architectures.h"

#include <algorithm>

namespace rabbet::encoder {
namespace {

Value gelu(Value x) { return map(Opcode::gelu, x); }
Value relu(Value x) { return maximum(x, 0); }

// clang-format off
constexpr SettingKeys kBertKeys{
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "hidden_act"};
constexpr SettingKeys kDistilledKeys{"dim", "hidden_dim", "n_layers", "n_heads", "activation"};

constexpr LayerNames kBertNames{
    "encoder.layer.", "attention.self.query", "attention.self.key", "attention.self.value",
    "attention.output.dense", "attention.output.LayerNorm",
    "intermediate.dense", "output.dense", "output.LayerNorm"};
constexpr LayerNames kDistilledNames{
    "transformer.layer.", "attention.q_lin", "attention.k_lin", "attention.v_lin",
    "attention.out_lin", "sa_layer_norm",
    "ffn.lin1", "ffn.lin2", "output_layer_norm"};
constexpr LayerNames kMpnetNames{
    "encoder.layer.", "attention.attn.q", "attention.attn.k", "attention.attn.v",
    "attention.attn.o", "attention.LayerNorm",
    "intermediate.dense", "output.dense", "output.LayerNorm"};

constexpr Head kBertHead{"bert.pooler.dense", tanh, "classifier"};
constexpr Head kDistilledHead{"pre_classifier", relu, "classifier"};
constexpr Head kElectraHead{"classifier.dense", gelu, "classifier.out_proj"};
constexpr Head kRobertaHead{"classifier.dense", tanh, "classifier.out_proj"};

constexpr Architecture kArchitectures[] = {
    {"bert", "bert.", &kBertKeys, &kBertNames, kBertHead, TokenTypes::input},
    {"electra", "electra.", &kBertKeys, &kBertNames, kElectraHead, TokenTypes::input},
    {"distilbert", "distilbert.", &kDistilledKeys, &kDistilledNames, kDistilledHead, TokenTypes::none},
    {"roberta", "roberta.", &kBertKeys, &kBertNames, kRobertaHead, TokenTypes::all_zero, true},
    {"xlm-roberta", "roberta.", &kBertKeys, &kBertNames, kRobertaHead, TokenTypes::all_zero, true},
    {"camembert", "roberta.", &kBertKeys, &kBertNames, kRobertaHead, TokenTypes::all_zero, true},
    {"mpnet", "mpnet.", &kBertKeys, &kMpnetNames, kRobertaHead, TokenTypes::none, true, true},
};
// clang-format on

}  // namespace

const Architecture* find_architecture(std::string_view model_type) {
  const auto* found = std::ranges::find(kArchitectures, model_type, &Architecture::model_type);
  return found != std::end(kArchitectures) ? found : nullptr;
}

}  // namespace rabbet::encoder
