#pragma once

#include "backend/cpu/parts/sink.h"
#include "backend/cpu/parts/slabs.h"
#include "backend/cpu/simd/reductions.h"

namespace rabbet::cpu {

// What Softmax and Norm share: floats are measured along some neighbouring axes, and then shifted
// and scaled by what was found. The last axes may count too, as a group norm's channels do.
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
  // Of each column.
  struct alignas(kAlignment) Figures {
    float shifts[kMostTileColumns], scales[kMostTileColumns];
  };

  void along_rows(const Worker& worker, int64_t first, int64_t end) const;
  void in_tiles(const Worker& worker, int64_t first, int64_t end) const;
  void down_columns(const Worker& worker, int64_t outer, int64_t column, int64_t columns) const;
  std::array<Floats, 2> lumped(Floats x) const;
  void share(Fold fold, float* figures, int64_t columns) const;
  void measure(Floats x, Figures& figures) const;

  Dims axes_;
  Operand x_;
  Around shape_;
  int64_t pitch_ = 0;
  Sink sink_;
  Normal normal_;
  float epsilon_;
  int64_t group_ = 1;  // So many neighbouring columns are measured as one.
  int64_t tiled_ = 0;  // The slabs in a tile, if they are tilted.
  int64_t lump_ = 1;   // So many rows are taken as one.
  int64_t parts_ = 1,
          granule_ = 1;  // Into which each slab's columns are cut, and at what multiples.
};

}  // namespace rabbet::cpu
