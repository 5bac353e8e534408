// The three scatters, on one thread: where indices repeat, their order matters.
#include <array>
#include <bit>
#include <cstring>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/index_reader.h"
#include "backend/cpu/parts/scalars.h"
#include "backend/cpu/parts/sink.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "ir/scatter.h"

namespace rabbet::cpu {
namespace {

// Constant indices become whole copies if so many follow each other on average.
constexpr size_t kLeastMeanAssignment = 8;
// A row of so many elements pays for a call, and a run can be cancelled between the second number.
constexpr int64_t kLeastFoldedRow = 16, kMostBatchElements = 1 << 20;

// Combines row places[i] of y with row i of the updates, in order. A row has `width` elements.
struct Updates {
  std::byte *y, *rows;
  const int32_t* places;
  int64_t count, width;
  int64_t pitch;  // The bytes from one place to the next.
};

// So many rows that follow each other are one move: they are part of a window that is written.
constexpr int64_t kRunRows = 16;

bool is_run(const int32_t* places) {
  if (places[kRunRows - 1] - places[0] != kRunRows - 1) return false;
  uint32_t gaps = 0;
  for (uint32_t i = 0; i < kRunRows; ++i) gaps |= (places[i] - i) ^ places[0];
  return gaps == 0;
}

// A row of from kBytes to twice as many is two moves, which may overlap. 0 stands for any number.
template <int64_t kBytes>
void replace_rows_of(const Updates u, int64_t bytes) {
  const int64_t each = kBytes > 0 ? kBytes : bytes, rest = bytes - each;
  for (int64_t first = 0; first < u.count; first += kRunRows) {
    const int64_t end = std::min(first + kRunRows, u.count);
    if (end - first == kRunRows && u.pitch == bytes && is_run(u.places + first)) {
      std::memcpy(u.y + u.places[first] * bytes, u.rows + first * bytes, kRunRows * bytes);
      continue;
    }
    for (int64_t i = first; i < end; ++i) {
      std::byte *const to = u.y + u.places[i] * u.pitch, *const from = u.rows + i * bytes;
      std::memcpy(to, from, each);
      if (rest > 0) std::memcpy(to + rest, from + rest, each);
    }
  }
}

template <Fold kFold, class T>
void fold_rows_of(const Updates u, int64_t /*bytes*/) {
  const T* update = reinterpret_cast<T*>(u.rows);
  for (int64_t i = 0; i < u.count; ++i) {
    T* to = reinterpret_cast<T*>(u.y) + u.places[i] * u.width;
    const T* const end = to + u.width;
    do {
      *to = folded(kFold, *to, *update++);
    } while (++to != end);
  }
}

using Apply = void (*)(Updates, int64_t row_bytes);

template <class T>
Apply folder_of(Scatter::Kind kind) {
  if (kind == Scatter::Kind::add) return fold_rows_of<Fold::sum, T>;
  if (kind == Scatter::Kind::mul) return fold_rows_of<Fold::product, T>;
  return kind == Scatter::Kind::max ? fold_rows_of<Fold::max, T> : fold_rows_of<Fold::min, T>;
}

// For any kind but `replace`. Null if there is none.
Apply folder_of(Scatter::Kind kind, DType dtype) {
  using enum DType;
  if (dtype == f32) return folder_of<float>(kind);
  if (dtype == f64) return folder_of<double>(kind);
  if (dtype == i32) return folder_of<int32_t>(kind);
  if (dtype == i64) return folder_of<int64_t>(kind);
  if (dtype == i16) return folder_of<int16_t>(kind);
  if (dtype == i8) return folder_of<int8_t>(kind);
  if (dtype == boolean) {
    const bool both = kind == Scatter::Kind::mul || kind == Scatter::Kind::min;
    return folder_of<uint8_t>(both ? Scatter::Kind::min : Scatter::Kind::max);
  }
  return dtype == u8 ? folder_of<uint8_t>(kind) : nullptr;
}

Apply replacer_of(int64_t row_bytes) {
  constexpr std::array kByWidth{replace_rows_of<1>, replace_rows_of<2>,  replace_rows_of<4>,
                                replace_rows_of<8>, replace_rows_of<16>, replace_rows_of<0>};
  const size_t bits = std::bit_width(static_cast<uint64_t>(row_bytes));
  return kByWidth[std::min(bits, kByWidth.size()) - 1];
}

// Such data need be neither held nor read.
bool repeats_zero(const Constant& data) {
  if (!data || data.op() == nullptr || !std::holds_alternative<View>(*data.op())) return false;
  const Constant& source = data.operands()[0];
  constexpr std::byte kZero[sizeof(int64_t)]{};
  return source.type().size() == 1 &&
         std::memcmp(source.load().data(), kZero, source.type().bytes()) == 0;
}

class ScatterKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const std::optional<Scatter::Kind> kind = scatter_kind(stage.anchor.op);
    if (!kind || stage.prologue || stage.epilogue) return false;
    const ValueId data = stage.anchor.inputs[0];
    return (kind == Scatter::Kind::replace || folder_of(*kind, graph.dtype(data)) != nullptr) &&
           (stage.anchor.as<ScatterElements>() ? graph.size(data) : graph.dim(data, 0)) <=
               INT32_MAX;
  }

  static Layout layout(const Graph&, const Stage&, ValueId) { return Layout::dense; }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return {.weight_bytes = constant_bytes(graph, stage)};
  }

  explicit ScatterKernel(const Site& site)
      : updates_(site.operand(site.stage.anchor.inputs[2])),
        y_(site.operand(site.stage.anchor.outputs[0])) {
    const Node& node = site.stage.anchor;
    const Scatter::Kind kind = scatter_kind(node.op).value_or(Scatter::Kind::replace);
    if (!repeats_zero(site.graph.constant(node.inputs[0]))) data_ = site.operand(node.inputs[0]);
    const Operand indices = site.operand(node.inputs[1]);
    rows_ = count(indices.shape);
    if (const auto* op = node.as<ScatterElements>()) {
      indices_ = IndexReader(indices, site.graph.shape(node.inputs[0]), op->axis);
    } else {
      const int64_t run = node.as<ScatterRuns>() ? updates_.shape[1] : 1;
      indices_ = IndexReader(indices, y_.shape[0] - run + 1);
      pitch_ = count(std::span(y_.shape).subspan(1));
      width_ = run * pitch_;
      const Constant& known = site.graph.constant(node.inputs[1]);
      if (known && kind == Scatter::Kind::replace && run == 1)
        find_assignments(to_integers(known.load()));
    }
    const std::optional<Opcode> opcode = combining_opcode(kind);
    apply_ = opcode ? folder_of(kind, y_.dtype)
                    : replacer_of(width_ * static_cast<int64_t>(size_of(y_.dtype)));
    if (opcode && width_ >= kLeastFoldedRow) loop_ = loops().find(*opcode, y_.dtype, y_.dtype);
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t /*task*/) const override {
    const auto size = static_cast<int64_t>(size_of(y_.dtype));
    const int64_t bytes = width_ * size;
    std::byte* const y = y_.data(worker);
    const int64_t all = count(y_.shape) * size;
    if (data_ && y != data_->data(worker)) copy_bytes(y, data_->data(worker), all);
    for (int64_t done = 0; !data_ && done < all; done += kMostBatchElements * size) {
      check_watch();
      std::memset(y + done, 0, std::min(kMostBatchElements * size, all - done));
    }
    std::byte* update = updates_.data(worker);
    for (const auto [first, rows] : assignments_) {
      copy_bytes(y + first * bytes, update, rows * bytes);
      update += rows * bytes;
    }
    if (!assignments_.empty()) return;
    const int64_t batch = std::clamp<int64_t>(kMostBatchElements / width_, 1, kIndexBatch);
    int32_t places[kIndexBatch];
    Pace pace;
    for (int64_t first = 0; first < rows_; first += batch) {
      const int64_t n = std::min(batch, rows_ - first);
      indices_.read(worker, first, n, places);
      const Updates updates{y, update + first * bytes, places, n, width_, pitch_ * size};
      loop_ != nullptr ? fold_in_vectors(updates, size) : apply_(updates, bytes);
      pace(n * width_);
    }
  }

 private:
  void fold_in_vectors(const Updates& u, int64_t size) const {
    for (int64_t i = 0; i < u.count; ++i) {
      const Block row{u.y + u.places[i] * u.width * size, 0, size};
      const Block blocks[] = {row, row, {u.rows + i * u.width * size, 0, size}};
      loop_(blocks, 1, u.width);
    }
  }

  // Exporters write an assignment to a slice with one index an element.
  void find_assignments(const Dims& indices) {
    std::vector<Assignment> assignments;
    for (const int64_t index : indices) {
      const int64_t row = checked_index(index, y_.shape[0]);
      if (assignments.empty() || assignments.back().first + assignments.back().rows != row)
        assignments.push_back({row, 0});
      ++assignments.back().rows;
    }
    if (kLeastMeanAssignment * assignments.size() <= indices.size())
      assignments_ = std::move(assignments);
  }

  struct Assignment {
    int64_t first, rows;
  };
  std::vector<Assignment> assignments_;
  std::optional<Operand> data_;  // Empty for zeros.
  Operand updates_, y_;
  IndexReader indices_;
  int64_t rows_, width_ = 1;  // Of the updates.
  int64_t pitch_ = 1;         // The elements in a row of the result.
  Apply apply_;
  Loop loop_ = nullptr;  // Takes its place for long rows.
};

}  // namespace

const Family kScatterFamily = Family::of<ScatterKernel>();

}  // namespace rabbet::cpu
