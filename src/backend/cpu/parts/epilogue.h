#pragma once

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/parts/mapper.h"
#include "backend/cpu/simd/gemm.h"

namespace rabbet::cpu {

// What is left of a stage's epilogue when its kernel has computed the instruction `reached`.
struct Remainder {
  explicit Remainder(int32_t reached = -1) : reached_(reached) {}
  // Needed before a run, and again for other shapes.
  void fit(const Site& site, const Convolution& geometry);

  int64_t scratch_bytes() const { return rest ? rest->scratch_bytes() : 0; }

  // Either the kernel writes to `out`, or `rest` does.
  Matrix out;
  std::optional<Mapper> rest;

 protected:
  int32_t reached_;
  int32_t copied_ = -1;  // A result that the kernel writes as its twin, if any.

 private:
  Program program_;  // That of `rest`. Its last operand is what the kernel has computed.
};

class EpilogueReader;

// A stage's epilogue over float sums. Its leading `* scale + bias + residual`, PRelu, HardSwish,
// clamp, and gate or activation go into the weights and registers; the rest is interpreted over a
// block of the scratch.
struct Epilogue : Remainder {
  // What the kernel can take over besides bias and clamp.
  struct Takes {
    bool scale, residual, slopes = false, hard_swish = false, activation = false;
    // These three are for kernels that call `bind`. A gate may lie under the results, so each of
    // those must be written once.
    bool bias_of_run = false, gate = false, copy = false;
  };
  Epilogue(const Site& site, const Convolution& geometry, Takes takes);
  // As Kernel::refit, for as many columns.
  bool refit(const Site& site, const Convolution& geometry);

  // `finish`, with what only a run knows. It uses the first `bias_bytes()` of the scratch.
  Finish bind(const Worker& worker) const;
  int64_t bias_bytes() const { return bias_bytes_; }

  Constant scale;  // One element, or one a column; empty for none.
  Finish finish;
  std::optional<Matrix> residual;

 private:
  void take_bias_of_run(const Site& site, const Convolution& geometry, EpilogueReader& reader);
  void take_gate(const Site& site, const Convolution& geometry, EpilogueReader& reader);
  void take_copy(const Site& site, const Convolution& geometry, EpilogueReader& reader);
  bool take_twin(const Site& site, const Convolution& geometry, ValueId twin, ValueId result);

  ValueId addend_ = -1;  // The residual, if its columns are consecutive.
  Matrix bias_, twin_;
  int64_t bias_columns_ = 0, bias_bytes_ = 0;
};

// For Family::supports: the anchor's result is float32, and its neighbours fit. Its operands are
// bfloat16 only where bf16/precision.cpp knows that the kernel reads that.
bool is_float_stage(const Graph& graph, const Stage& stage);
// An estimate for the prologue and the epilogue.
double neighbour_seconds(const Graph& graph, const Stage& stage);
// The scale of each of `columns`.
std::vector<float> column_scales(const Constant& scale, int64_t columns);
// One float for each of `columns`, as Finish wants its bias.
const float* pack_per_column(const Site& site, const Constant& row, int64_t columns);

}  // namespace rabbet::cpu
