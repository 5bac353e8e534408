// Runs a backend beside `reference`.
#pragma once

#include "compile/compiler.h"
#include "runtime/signature.h"

namespace rabbet {

struct Difference {
  std::string node, tensor;
  double error = 0;  // The largest difference over the largest magnitude in the reference.
  bool agree = true;
};

struct Verdict {
  std::vector<Difference> outputs;
  std::optional<Difference> first;  // Set if any output disagrees.
};

Verdict check(const SignatureFunction& signature, Compiler& compiler, Precision precision,
              std::span<const Tensor> inputs);

}  // namespace rabbet
