// What the tunings of decoders and encoders have in common.
#pragma once

#include "formats/decoder/modules.h"
#include "formats/tuning.h"

namespace rabbet::decoder {

class ModuleTuning : public Tuning {
 protected:
  // Lists those of the module's tensors that are floats, by their names in `stored`.
  void add_tensors(const Module& module, const TensorsByName& stored, bool is_new = false);
  // Lists it as the matrix `name`.weight, and its adapter's weights.
  void add_matrix(const Module& module, const std::string& name, bool is_head = false);

  // These put what has been trained, as float32, in place of the weights.
  void update(Constant& constant, std::span<const Constant> trained) const;
  void update(LowRank& adapter, std::span<const Constant> trained) const;

 private:
  void add_weight(std::string name, const Constant& constant, bool is_new);

  std::map<uint64_t, size_t> positions_;  // In `weights`, by their keys.
};

// `matrices` are in the order in which they were listed.
void attach(std::span<const Adapter> adapters, std::span<Module* const> matrices);

}  // namespace rabbet::decoder
