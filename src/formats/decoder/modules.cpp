#include "formats/decoder/modules.h"

#include "base/allowance.h"
#include "base/error.h"

namespace rabbet::decoder {

Module Modules::take(std::string_view kind, const std::string& name, const Shape& shape,
                     bool biased) {
  count_use(kind, name);
  return {.name = name,
          .weight = take_tensor(name + ".weight", shape),
          .bias = biased ? take_tensor(name + ".bias", {shape[0]}) : StoredTensor()};
}

StoredTensor Modules::take_tensor(const std::string& name, const Shape& shape) {
  const auto taken = left_.extract(name);
  if (!taken) fail("tensor '{}' is missing", name);
  if (taken.mapped().shape != shape) {
    fail("tensor '{}' has the shape {}, but the settings ask for {}", name,
         text(taken.mapped().shape), text(shape));
  }
  if (taken.mapped().data.type().dtype == DType::i64) refuse("tensor '{}' holds integers", name);
  return taken.mapped();
}

void Modules::count_use(std::string_view kind, const std::string& name) {
  spend_nodes(1);
  OperatorUse& use = uses_.try_emplace(kind, OperatorUse{std::string(kind)}).first->second;
  ++use.count;
  use.nodes.push_back(name);
}

std::vector<OperatorUse> Modules::finish(std::string_view architecture) {
  if (!left_.empty()) {
    refuse("tensor '{}' is no part of the architecture '{}' with these settings",
           left_.begin()->first, architecture);
  }
  std::vector<OperatorUse> operators;
  operators.reserve(uses_.size());
  for (auto& [kind, use] : uses_) operators.push_back(std::move(use));
  return operators;
}

}  // namespace rabbet::decoder
