// What the kernels of this folder share: they stage a block of the input as planes of floats, and
// write planes of results through the epilogue. Both sides may have any strides.
#pragma once

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/parts/mapper.h"
#include "backend/cpu/planes/tiling.h"

namespace rabbet::cpu {

class PlaneKernel : public Kernel {
 public:
  static Layout layout(const Graph& graph, const Stage& stage, ValueId value);
  static constexpr auto row_use = window_rows;
  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows);

  void run(const Worker& worker, int64_t task) const final;
  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const final;

 protected:
  explicit PlaneKernel(const Site& site);
  // Ends a constructor. The results are the epilogue's instruction `reached`, if not negative.
  // `compute` may use so many floats at Tiling::floats.
  void finish_with(const Site& site, int32_t reached, int64_t own_floats);

  // From the staged planes to the results' planes.
  virtual void compute(const Worker& worker, const PlaneBlock& block, float* planes) const = 0;

  Operand source_;
  Tiling tiling_;
  float padding_ = 0;
  std::optional<Operand> zero_;  // It is taken off bytes.

 private:
  void run_block(const Worker& worker, const PlaneBlock& block) const;
  void stage(const Worker& worker, const PlaneBlock& block, float* planes) const;
  void fetch(const Worker& worker, Block to, Block from, int64_t rows, int64_t columns) const;
  void write(const Worker& worker, const PlaneBlock& block, float* planes) const;

  // Part of one slab of an operand: so many lines, from `y` on and `step` apart.
  struct Patch {
    int64_t image, z, y, step, lines, x, pixels, channel, channels;
  };
  std::byte* address(const Worker& worker, const Operand& operand, const Patch& patch) const;
  template <class Copy>
  void for_each_matrix(const Worker& worker, const Operand& operand, Patch patch, int64_t inner,
                       Block own, Copy copy) const;
  void map(const Worker& worker, const Patch& patch, Block from) const;

  Operand result_;
  std::optional<Mapper> rest_;  // Over [N, spatial..., C] if the result is woven, else [N, C, ...].
  int64_t planes_bytes_ = 0;
};

}  // namespace rabbet::cpu
