#include "formats/decoder/module_tuning.h"

namespace rabbet::decoder {

void ModuleTuning::add_weight(std::string name, const Constant& constant, bool is_new) {
  if (!constant || !is_float(constant.type().dtype)) return;
  if (positions_.emplace(constant.key(), weights.size()).second)
    weights.push_back({.name = std::move(name), .constant = constant, .is_new = is_new});
}

void ModuleTuning::add_tensors(const Module& module, const TensorsByName& stored, bool is_new) {
  const auto name = [&](const char* usual, const char* older) {
    return module.name + (stored.contains(module.name + usual) ? usual : older);
  };
  add_weight(name(".weight", ".gamma"), module.weight.data, is_new);
  add_weight(name(".bias", ".beta"), module.bias.data, is_new);
}

void ModuleTuning::add_matrix(const Module& module, const std::string& name, bool is_head) {
  matrices.push_back({name + ".weight", module.weight.shape[0], module.weight.shape[1], is_head});
  add_weight(name + LowRank::kDownName, module.adapter.down, /*is_new=*/true);
  add_weight(name + LowRank::kUpName, module.adapter.up, /*is_new=*/true);
}

void ModuleTuning::update(Constant& constant, std::span<const Constant> trained) const {
  const auto found = constant ? positions_.find(constant.key()) : positions_.end();
  if (found == positions_.end() || !trained[found->second]) return;
  Builder builder;
  constant = as_floats(builder, trained[found->second]).constant();
}

void ModuleTuning::update(LowRank& adapter, std::span<const Constant> trained) const {
  update(adapter.down, trained);
  update(adapter.up, trained);
}

void attach(std::span<const Adapter> adapters, std::span<Module* const> matrices) {
  for (const auto& [matrix, down, up, scale] : adapters)
    matrices[matrix]->adapter = {down, up, scale};
}

}  // namespace rabbet::decoder
