#pragma once

#include "formats/writer.h"
#include "tune/workshop.h"

namespace rabbet::tune {

// Runs a model for some of its inner tensors. Its state goes on from one run to the next.
class Probe {
 public:
  using Observer = std::function<void(TensorId, Value)>;

  // `observe` sees each listed tensor as it is lowered, for one shape at a time.
  Probe(const Workshop& workshop, const Source& source, const Listing& listing, Dims wanted,
        Observer observe = {});

  // Gives the wanted tensors, as float32.
  std::vector<Tensor> run(std::span<const Tensor> inputs);
  void reset() { state_.reset(); }

 private:
  SignatureFunction signature_;
  Compiler compiler_;
  PlanCache plans_;
  Runner runner_;
  State state_;
};

}  // namespace rabbet::tune
