#include "backend/cpu/parts/run_panels.h"

#include <algorithm>

#include "backend/cpu/parts/epilogue.h"

namespace rabbet::cpu {

bool streams_maps(const Site& site, const Convolution& c) {
  constexpr int64_t kLeastCaches = 4;
  return !c.filters && !c.has_batches && site.stage.rows == 0 &&
         (count(c.input) + count(c.output)) * 4 > kLeastCaches * cache_bytes();
}

PanelPacker::PanelPacker(const Site& site, const Operand& filters, const Constant& scale,
                         FilterOrder order, int64_t granule)
    : size_(static_cast<int64_t>(size_of(filters.dtype))),
      column_step_(filters.strides[0] * size_),
      panel_(order.panel),
      granule_(granule),
      scales_(scale ? pack_per_column(site, scale, filters.shape[0]) : nullptr) {
  // The axes of the depth, innermost first, joined where they act as one.
  Dims extents, rows, steps;
  const auto last = std::ssize(filters.shape) - 1;
  for (int64_t i = last; i > 0; --i) {
    const int64_t axis = !order.channels_outside ? i : i > 1 ? i - 1 : last;
    const int64_t extent = filters.shape[axis], step = filters.strides[axis] * size_;
    if (!extents.empty() && step == steps.back() * extents.back()) {
      extents.back() *= extent;
    } else if (extent != 1) {
      extents.push_back(extent);
      rows.push_back(depth_);
      steps.push_back(step);
    }
    depth_ *= extent;
  }
  // Runs lie along consecutive elements, which vectors can transpose, or else are the longest.
  Span corner{0, 0};
  if (!extents.empty()) {
    int64_t run = std::ranges::max_element(extents) - extents.begin();
    for (int64_t i = 0; i < std::ssize(steps); ++i) run = std::abs(steps[i]) == size_ ? i : run;
    length_ = std::exchange(extents[run], 1);
    step_ = {rows[run], steps[run]};
    if (step_.from < 0) {
      corner = {(length_ - 1) * step_.to, (length_ - 1) * step_.from};
      step_ = {-step_.to, -step_.from};
    }
  }
  for (int64_t i = 0; i * length_ < depth_; ++i) {
    Span start = corner;
    for (int64_t axis = 0, rest = i; axis < std::ssize(extents); rest /= extents[axis++]) {
      start.to += rest % extents[axis] * rows[axis];
      start.from += rest % extents[axis] * steps[axis];
    }
    starts_.push_back(start);
  }
}

void PanelPacker::pack(std::byte* to, const std::byte* filters, int64_t first,
                       int64_t columns) const {
  // Calls visit(rows of a panel, its first filter, its filters) for each.
  const auto for_each_panel = [&](const auto& visit) {
    for (int64_t column = 0; column < columns; column += panel_) {
      const int64_t some = std::min(panel_, columns - column);
      visit(Block{to + column * depth_ * size_, round_up(some, granule_) * size_, size_},
            first + column, some);
    }
  };
  if (columns % granule_ != 0) {
    std::fill(to + columns / panel_ * panel_ * depth_ * size_,
              to + round_up(columns, granule_) * depth_ * size_, std::byte{0});
  }
  const int64_t most_rows = column_step_ == size_ && columns > panel_ ? kRowsPackedAtOnce : length_;
  for (const Span start : starts_) {
    for (int64_t row = 0; row < length_; row += most_rows) {
      std::byte* from = const_cast<std::byte*>(filters) + start.from + row * step_.from;
      for_each_panel([&](const Block& panel, int64_t filter, int64_t some) {
        loops().copy(
            {row_of<std::byte>(panel, start.to + row * step_.to), step_.to * panel.pitch, size_},
            {from + filter * column_step_, step_.from, column_step_},
            std::min(most_rows, length_ - row), some, size_);
      });
    }
  }
  if (scales_ == nullptr) return;
  for_each_panel([&](const Block& panel, int64_t filter, int64_t some) {
    auto* scales = reinterpret_cast<std::byte*>(const_cast<float*>(scales_ + filter));
    const Block blocks[] = {panel, panel, {scales, 0, size_}};
    loops().find(Opcode::mul, DType::f32, DType::f32)(blocks, depth_, some);
  });
}

}  // namespace rabbet::cpu
