// Filters that are known only in a run, and are packed as it needs them.
#pragma once

#include "backend/cpu/parts/convolution.h"
#include "backend/cpu/parts/panels.h"

namespace rabbet::cpu {

// An estimate: packing a panel takes as long as multiplying so many rows by it.
constexpr double kPackingRows = 16;

// Filters that change are being trained, and then maps are kept for long. Whether these are so
// large that they are best fetched ahead.
bool streams_maps(const Site& site, const Convolution& c);

class PanelPacker {
 public:
  PanelPacker() = default;
  // filters[O, ..., C] may have any strides. A panel's width is a multiple of `granule`. Floats are
  // multiplied by their filter's `scale`, if there is one.
  PanelPacker(const Site& site, const Operand& filters, const Constant& scale, FilterOrder order,
              int64_t granule = gemm().lanes);

  // So many filters from `first` on, of those that start at `filters`.
  void pack(std::byte* to, const std::byte* filters, int64_t first, int64_t columns) const;

 private:
  // The depth is copied in runs. `to` counts rows of a panel, and `from` bytes.
  SmallVector<Span, 1> starts_;
  Span step_{};
  int64_t length_ = 1;
  int64_t depth_ = 1, size_ = 0, column_step_ = 0, panel_ = 0, granule_ = 1;
  const float* scales_ = nullptr;
};

}  // namespace rabbet::cpu
