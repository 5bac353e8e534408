// Reduce, over neighbouring axes of 32- and 64-bit numbers, and extremes of bytes. The passes bring
// others to that form.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/parts/slab_reducer.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// An estimate, for each element of the operand.
constexpr double kReduceSeconds = 1e-10;
// The elements of a piece: a run can be cancelled between two, and a prologue's stay in the cache.
constexpr int64_t kLongPiece = 1 << 20, kProloguePiece = 4096;
// A piece of a prologue has some rows, however wide the slab is.
constexpr int64_t kPrologueColumns = 256;

const Reduce& reduce_of(const Stage& stage) { return *stage.anchor.as<Reduce>(); }

Around slabs_of(const Graph& graph, const Stage& stage) {
  const Dims& axes = reduce_of(stage).axes;
  return Around(graph.shape(stage.anchor.inputs[0]), axes.front(), axes.back());
}

// Each of its operands is one element, or is cut into slabs as its result is.
bool takes_prologue(const Graph& graph, const Node& map) {
  return Mapper::takes(map.as<Map>()->program) && std::ranges::all_of(map.inputs, [&](ValueId id) {
           return graph.size(id) == 1 || graph.size(id) == graph.size(map.outputs[0]);
         });
}

bool searches_byte_lines(const Graph& graph, const Stage& stage) {
  const auto& [kind, axes, last] = reduce_of(stage);
  const ValueId x = stage.anchor.inputs[0];
  return (kind == Reduce::Kind::argmax || kind == Reduce::Kind::argmin) && !stage.prologue &&
         is_byte(graph.dtype(x)) && axes[0] == graph.rank(x) - 1 &&
         graph.dim(x, -1) >= kLineFloats && graph.dim(x, -1) <= kLongPiece;
}

// Fewer neighbours than a vector of floats has lanes are better widened to those.
bool folds_bytes(const Graph& graph, const Stage& stage) {
  const auto& [kind, axes, last] = reduce_of(stage);
  const ValueId x = stage.anchor.inputs[0];
  if ((kind != Reduce::Kind::max && kind != Reduce::Kind::min) || graph.size(x) == 0 ||
      !(is_byte(graph.dtype(x)) || graph.dtype(x) == DType::boolean))
    return false;
  return run_of_slabs(graph, x, axes.front(), axes.back()) >= kLineFloats;
}

int64_t piece_bytes(const Graph& graph, const Stage& stage) {
  const Type& x = graph.type(stage.anchor.inputs[0]);
  const int64_t most = kProloguePiece * static_cast<int64_t>(size_of(x.dtype));
  return stage.prologue ? round_up(std::min(most, x.bytes()), kAlignment) : 0;
}

class ReduceKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Reduce* op = stage.anchor.as<Reduce>();
    if (op == nullptr || op->axes.empty() || !Sink::takes_result(graph, stage)) return false;
    const ValueId x = stage.anchor.inputs[0];
    if (searches_byte_lines(graph, stage)) return true;
    return (SlabReducer::takes(*op, graph.dtype(x)) || folds_bytes(graph, stage)) &&
           are_neighbours(graph, x, op->axes) &&
           (!stage.prologue || takes_prologue(graph, *stage.prologue));
  }

  static Layout layout(const Graph& graph, const Stage& stage, ValueId value) {
    const Node& reader = stage.prologue ? *stage.prologue : stage.anchor;
    if (std::ranges::count(reader.inputs, value) == 0 || graph.size(value) == 1) return Layout::any;
    return layout_of_slabs(graph, value, reduce_of(stage).axes.front(),
                           reduce_of(stage).axes.back());
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return Sink::cost(graph, stage, 1,
                      stage.prologue ? piece_bytes(graph, stage) + Mapper::kUsualScratchBytes : 0);
  }

  explicit ReduceKernel(const Site& site) : shape_(slabs_of(site.graph, site.stage)) {
    refit(site);
  }

  bool refit(const Site& site) final {
    const ValueId x = site.stage.anchor.inputs[0];
    shape_ = slabs_of(site.graph, site.stage);
    sink_.fit(site);
    double seconds = kReduceSeconds;
    if (const std::optional<Node>& map = site.stage.prologue) {
      fit_prologue(site, *map);
      seconds += Mapper::seconds_per_element(map->as<Map>()->program);
    } else {
      x_ = site.operand(x);
      pitch_ = pitch_of_slabs(x_, shape_);
    }
    reducer_ = SlabReducer(reduce_of(site.stage), site.graph.dtype(x), shape_, pitch_);
    const int64_t piece = prologue_ ? kProloguePiece : kLongPiece;
    width_ = std::min({shape_.inner, sink_.capacity(), prologue_ ? kPrologueColumns : piece,
                       SlabReducer::kMostColumns});
    height_ = std::min(shape_.extent, piece / width_);
    const int64_t strips = ceil_div(shape_.inner, SlabReducer::kLeastStrip);
    tasks =
        site.split(static_cast<double>(site.graph.type(x).size()) * seconds, shape_.outer * strips);
    parts_ = std::min(strips, ceil_div(tasks, shape_.outer));
    const int64_t fitting =
        std::min(piece / (shape_.extent * shape_.inner), sink_.capacity() / shape_.inner);
    batch_ = parts_ == 1 && width_ == shape_.inner ? std::max<int64_t>(fitting, 1) : 1;
    piece_bytes_ = piece_bytes(site.graph, site.stage);
    scratch_bytes =
        sink_.scratch_bytes() + piece_bytes_ + (prologue_ ? prologue_->scratch_bytes() : 0);
    flushes_denormals = false;
    return true;
  }

  void run(const Worker& worker, int64_t task) const override {
    const int64_t end = cut(shape_.outer * parts_, tasks, task + 1);
    Pace pace;
    for (int64_t i = cut(shape_.outer * parts_, tasks, task); i < end; i += batch_) {
      const int64_t outer = i / parts_, slabs = std::min(batch_, end - i);
      const auto edge = [&](int64_t part) {
        return cut(shape_.inner, parts_, i % parts_ + part, SlabReducer::kLeastStrip);
      };
      for (int64_t column = edge(0); column < edge(1); column += width_) {
        const int64_t columns = std::min(width_, edge(1) - column);
        const int64_t first = outer * shape_.inner + column;
        reducer_.reduce(height_, sink_.open<std::byte>(worker, first), [&](int64_t row) {
          const int64_t rows = std::min(height_, shape_.extent - row);
          pace(slabs * rows * columns);
          return read(worker, {nullptr, slabs, rows, columns}, outer, row, column);
        });
        sink_.close(worker, first, slabs * columns);
      }
    }
  }

 private:
  // The prologue's matrix has the rows of all slabs, or with one column a row for each slab.
  void fit_prologue(const Site& site, const Node& map) {
    pitch_ = shape_.inner == 1 ? shape_.extent : shape_.inner;
    const Shape matrix{shape_.outer * shape_.extent * shape_.inner / pitch_, pitch_};
    Mapper::Operands operands = Mapper::operands_of(site, map.inputs, -1);
    for (std::optional<Operand>& x : operands) {
      const bool single = count(x->shape) == 1;
      x->strides = {single ? 0 : pitch_of_slabs(*x, shape_), single ? 0 : 1};
      x->shape = {single ? 1 : matrix[0], single ? 1 : matrix[1]};
    }
    Mapper::fit(prologue_, map.as<Map>()->program, operands, Mapper::Operands(1), matrix);
  }

  // Says where the piece with that corner lies.
  SlabPiece read(const Worker& worker, SlabPiece piece, int64_t outer, int64_t row,
                 int64_t column) const {
    const bool lines = shape_.inner == 1;
    const int64_t top = lines ? outer : outer * shape_.extent + row, left = lines ? row : column;
    const int64_t size = reducer_.element_bytes();
    piece.pitch = !prologue_ ? pitch_ : lines ? piece.rows : piece.columns;
    if (prologue_) {
      const Worker own = worker.after(sink_.scratch_bytes());
      piece.data = own.scratch;
      prologue_->run(own.after(piece_bytes_), top, lines ? piece.slabs : piece.slabs * piece.rows,
                     left, piece.pitch, {own.scratch, piece.pitch * size, size});
    } else {
      piece.data = x_.data(worker) + (top * pitch_ + left) * size;
    }
    return piece;
  }

  Around shape_;
  Operand x_;
  std::optional<Mapper> prologue_;
  Sink sink_;
  SlabReducer reducer_;
  int64_t pitch_ = 0, piece_bytes_ = 0;
  int64_t width_ = 0, height_ = 0, batch_ = 1;  // The most columns, rows and slabs of a piece.
  int64_t parts_ = 1;                           // Into which each slab's columns are cut.
};

}  // namespace

const Family kReduceFamily = Family::of<ReduceKernel>();

}  // namespace rabbet::cpu
