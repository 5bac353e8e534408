// What Gather and Resize share: each row of the result is one row of the operand, or a blend of a
// few.
#pragma once

#include <algorithm>

#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/sampling.h"
#include "base/watch.h"

namespace rabbet::cpu {

// The result is lines of `extent` rows of `inner` elements. A line draws on one line of the
// operand.
class RowPicker : public Kernel {
 protected:
  // The axes after `axis` must be dense; if that is just the last one, the others may lie anyhow.
  static Layout layout_around(const Graph& graph, const Stage& stage, ValueId value, int64_t axis) {
    const bool rows = axis + 2 >= graph.rank(stage.anchor.inputs[0]);
    return Sink::layout(stage, value, rows ? Layout::rows : Layout::dense);
  }

  explicit RowPicker(int64_t axis) : axis_(axis) {}

  void fit(const Site& site, const Operand& x, int64_t extent) {
    x_ = x;
    size_ = static_cast<int64_t>(size_of(x_.dtype));
    extent_ = extent;
    inner_ = count(std::span(x_.shape).subspan(axis_ + 1));
    sink_.fit(site);
    const Type& y = site.graph.type(site.stage.anchor.outputs[0]);
    rows_ = y.size() / inner_;
    tasks = site.split(
        static_cast<double>(y.bytes()) * kByteSeconds + static_cast<double>(rows_) * kRowSeconds,
        rows_);
    scratch_bytes = sink_.scratch_bytes();
    flushes_denormals = false;
  }

  // Visits the task's share of each line: (line, first row, number of rows).
  template <class Visit>
  void for_each_line(int64_t task, Visit visit) const {
    const int64_t end = cut(rows_, tasks, task + 1);
    const int64_t most_rows = kMostReads / (inner_ * reads_) + 1;
    Pace pace;
    for (int64_t row = cut(rows_, tasks, task); row < end;) {
      const int64_t first = row % extent_;
      const int64_t n = std::min({end - row, extent_ - first, most_rows});
      visit(row / extent_, first, n);
      pace(n * inner_ * reads_);
      row += n;
    }
  }

  // Writes the result's rows from `row` on.
  void write(const Worker& worker, int64_t row, const Picks& picks) const {
    const int64_t width = std::min(inner_, sink_.capacity());
    const int64_t height = sink_.capacity() / width;
    for (int64_t i = 0; i < picks.count; i += height) {
      for (int64_t c = 0; c < inner_; c += width) {
        Picks part = picks;
        part.x += c * size_;
        part.row_bytes = std::min(width, inner_ - c) * size_;
        part.indices += i * picks.taps;
        if (picks.taps > 1) part.weights += i * picks.taps;
        part.count = std::min(height, picks.count - i);
        const int64_t at = (row + i) * inner_ + c;
        sampling().pick(part, sink_.open<std::byte>(worker, at));
        sink_.close(worker, at, part.count * std::min(width, inner_ - c));
      }
    }
  }

  // A run can be cancelled between stretches of a line that read so many elements.
  static constexpr int64_t kMostReads = 1 << 25;
  // Estimates: writing a byte, and finding a row.
  static constexpr double kByteSeconds = 1e-10, kRowSeconds = 1e-9;

  Operand x_;
  int64_t axis_, size_ = 0, extent_ = 0, inner_ = 0, rows_ = 0;
  int64_t reads_ = 1;  // For each element of the result.
  Sink sink_;
};

}  // namespace rabbet::cpu
