#pragma once

#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/reductions.h"

namespace rabbet::cpu {

// What Softmax and Norm share: floats are measured along some neighbouring axes, and then shifted
// and scaled by what was found.
class Normalizer : public Kernel {
 public:
  bool refit(const Site& site) final;
  void run(const Worker& worker, int64_t task) const override;

 protected:
  // The members of Family, for a stage that normalizes along `axes`.
  static bool supports_along(const Graph& graph, const Stage& stage, const Dims& axes);
  static Layout layout_along(const Graph& graph, const Stage& stage, ValueId value,
                             const Dims& axes);
  static Cost cost_along(const Graph& graph, const Stage& stage, const Dims& axes);

  Normalizer(const Site& site, const Dims& axes, Normal normal, float epsilon = 0);

 private:
  void along_rows(const Worker& worker, int64_t first, int64_t end) const;
  void down_columns(const Worker& worker, int64_t outer, int64_t column, int64_t columns) const;

  int64_t first_axis_, last_axis_;
  Operand x_;
  Around shape_;
  int64_t pitch_ = 0;
  Sink sink_;
  Normal normal_;
  float epsilon_;
  int64_t parts_ = 1;  // Into which each outer index's columns are cut.
};

}  // namespace rabbet::cpu
