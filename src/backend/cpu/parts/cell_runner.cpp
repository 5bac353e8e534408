#include "backend/cpu/parts/cell_runner.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/parts/fused_cell.h"
#include "backend/cpu/parts/mapper.h"
#include "backend/cpu/parts/panels.h"
#include "backend/cpu/parts/scalars.h"

namespace rabbet::cpu {
namespace {

using LineKind = Cell::Line::Kind;

// Weights that overflow the first cache are read in pieces of about this size, in the opposite
// order at each step: what was read last is then still there, and so it is in the second cache.
constexpr int64_t kFirstCacheBytes = 32 << 10, kWeightPieceBytes = 8 << 10;
// A single row has enough sums in flight over so many columns, which are whole panels.
constexpr int64_t kPieceColumns = 64;

bool is_gemm(const Cell::Line& line) {
  return line.kind == LineKind::product && line.dtype == DType::f32;
}

int64_t element_bytes(const Cell::Line& line) { return static_cast<int64_t>(size_of(line.dtype)); }

void fold_line(const Cell::Line& line, const void* x, void* total) {
  const Fold fold = line.opcode == Opcode::add   ? Fold::sum
                    : line.opcode == Opcode::max ? Fold::max
                                                 : Fold::min;
  const int64_t size = line.args[0].size;
  if (line.dtype == DType::f32) {
    *static_cast<float*>(total) = identity<float>(fold);
    return reductions().fold_rows(fold, {static_cast<const float*>(x), 1, size, 0},
                                  static_cast<float*>(total));
  }
  auto sum = identity<int64_t>(fold);
  for (const int64_t term : std::span(static_cast<const int64_t*>(x), size))
    sum = folded(fold, sum, term);
  *static_cast<int64_t*>(total) = sum;
}

}  // namespace

bool CellRunner::takes(const Cell& cell) {
  return std::ranges::all_of(cell.lines, [](const Cell::Line& line) {
    return line.kind != LineKind::fold || line.dtype == DType::f32 || line.dtype == DType::i64;
  });
}

CellRunner::CellRunner(const Site& site, int64_t rows)
    : cell_(*site.stage.anchor.as<Recurrent>()->cell),
      rows_(rows),
      fused_(find_fused_cell(site)),
      operands_(site.stage.anchor.inputs.size()),
      slots_(cell_.lines.size()) {
  for (const Cell::Line& line : cell_.lines) {
    if (line.operand < 0) continue;
    const ValueId id = site.stage.anchor.inputs[line.operand];
    const bool is_state = line.operand > 0 && line.operand <= cell_.states();
    if (!is_state && !(is_gemm(line) && site.graph.constant(id)))
      operands_[line.operand] = site.operand(id);
  }
  scratch_bytes_ = round_up((literal_base() + 1) * int64_t{sizeof(std::byte*)}, kAlignment);
  place_leaves();
  if (!fused_) {
    add_actions(site);
  } else if (cell_.states() == 1) {
    spare_ = take_room(slots_[1].pitch / 4, 4);
  }
}

void CellRunner::add_actions(const Site& site) {
  const std::vector<Work> all = list_work();
  std::vector<const Work*> last_use(slots_.size());
  for (const Work& work : all) {
    for (const Cell::Part& part : work.args) last_use[part.line] = &work;
  }
  for (const Work& work : all) {
    add_action(site, work);
    for (const Cell::Part& part : work.args) {
      if (last_use[part.line] != &work || slots_[part.line].base != scratch_base()) continue;
      free_.push_back(slots_[part.line]);
      last_use[part.line] = nullptr;
    }
  }
}

// A sum of floats takes in a multiplication or a matrix product that nothing else reads.
std::vector<CellRunner::Work> CellRunner::list_work() const {
  std::vector<int> uses(cell_.lines.size());
  for (const Cell::Line& line : cell_.lines) {
    for (const Cell::Part& part : line.args) ++uses[part.line];
  }
  for (const int32_t line : cell_.next) ++uses[line];
  std::vector<Work> all;
  for (int32_t i = 0; i < std::ssize(cell_.lines); ++i) {
    const Cell::Line& line = cell_.lines[i];
    if (line.args.empty()) continue;
    Work work{i, nullptr, line.args};
    const bool sums =
        line.kind == LineKind::map && line.opcode == Opcode::add && line.dtype == DType::f32;
    for (int side = 0; sums && side < 2 && work.inner == nullptr; ++side) {
      const Cell::Part &term = line.args[side], &other = line.args[1 - side];
      const Cell::Line& inner = cell_.lines[term.line];
      const bool fits = is_gemm(inner) ? other.size == line.size : inner.opcode == Opcode::mul;
      if (!fits || uses[term.line] > 1 || term.size != line.size || inner.size != line.size)
        continue;
      work = {i, &inner, inner.args};
      work.args.push_back(other);
      std::erase_if(all, [&](const Work& earlier) { return earlier.line == term.line; });
    }
    all.push_back(std::move(work));
  }
  return all;
}

// Gives a slot to the operands, the literals and the next states.
void CellRunner::place_leaves() {
  for (int32_t i = 0; i < std::ssize(slots_); ++i) {
    const Cell::Line& line = cell_.lines[i];
    const int64_t size = element_bytes(line);
    if (line.kind == LineKind::literal) {
      slots_[i] = {literal_base(), std::ssize(literals_), 0, 0};
      for (int64_t lane = 0; lane < kSpreadBytes / size; ++lane) {
        literals_.resize(literals_.size() + size);
        store(line.dtype, &literals_.end()[-size], line.value);
      }
    } else if (i > 0 && i <= cell_.states()) {
      const int64_t elements = fused_ ? round_up(line.size, cells().lanes) : line.size;
      slots_[i] = slots_[cell_.next[i - 1]] = {other_base(i - 1), 0, elements * size, size};
      slots_[i].base = i;
      for (int copy = 0; copy < 2; ++copy)
        state_offsets_.push_back(take_room(elements, size).offset);
    } else if (line.kind == LineKind::operand) {
      slots_[i] = {line.operand, 0, i == 0 ? operands_[0].strides[1] * size : 0, size};
    }
  }
}

CellRunner::Slot CellRunner::take_room(int64_t elements, int64_t size) {
  Slot slot{scratch_base(), scratch_bytes_, elements * size, size};
  const auto fit = std::ranges::find(free_, slot.pitch, &Slot::pitch);
  if (fit == free_.end()) {
    scratch_bytes_ += round_up(rows_ * slot.pitch, kAlignment);
  } else {
    slot.offset = fit->offset;
    free_.erase(fit);
  }
  return slot;
}

// A loop wants an element that broadcasts to fill a vector.
CellRunner::Slot CellRunner::argument(const Cell::Part& part, bool broadcasts) {
  Slot slot = slots_[part.line];
  slot.offset += part.start * slot.step;
  if (!broadcasts || slot.step == 0) return slot;
  Slot spread = take_room(kSpreadBytes / slot.step, slot.step);
  slot.step = 0;
  actions_.push_back({nullptr, {spread, slot}});
  spread.step = 0;
  return spread;
}

void CellRunner::add_action(const Site& site, const Work& work) {
  const Cell::Line& line = work.inner != nullptr ? *work.inner : cell_.lines[work.line];
  const bool is_next = std::ranges::count(cell_.next, work.line) > 0;
  if (!is_next) slots_[work.line] = take_room(line.size, element_bytes(line));
  Action action{&line, {slots_[work.line]}};
  for (const Cell::Part& part : work.args)
    action.slots.push_back(argument(part, line.kind == LineKind::map && part.size < line.size));
  if (line.kind == LineKind::map) {
    const DType from = cell_.lines[line.args.back().line].dtype;
    action.loop =
        work.inner != nullptr ? loops().mul_add : loops().find(line.opcode, from, line.dtype);
    if (action.loop == nullptr) action.scalar = cell_.program(line);
    action.flat = std::ranges::all_of(
        action.slots, [&](const Slot& slot) { return slot.pitch == line.size * slot.step; });
  } else if (is_gemm(line)) {
    const int64_t column_bytes = 4 * line.args[0].size;
    action.piece = line.size * column_bytes <= kFirstCacheBytes
                       ? line.size
                       : round_up(ceil_div(kWeightPieceBytes, column_bytes), kPieceColumns);
    action.last_piece = (line.size - 1) / action.piece * action.piece;
    if (const Constant& weights = site.graph.constant(site.stage.anchor.inputs[line.operand])) {
      action.weights = pack_filters(site, weights, {}, {});
    } else {
      action.shared = shared_bytes_;
      shared_bytes_ += round_up(packed_size(line.args[0].size, line.size) * 4, kAlignment);
    }
  }
  actions_.push_back(std::move(action));
}

void CellRunner::pack_weights(const Worker& worker) const {
  for (const Action& action : actions_) {
    if (action.shared < 0) continue;
    const Operand& weights = operands_[action.line->operand];
    pack_panels(worker.shared + action.shared, {weights.data(worker), 4, weights.strides[0] * 4},
                weights.shape[1], weights.shape[0]);
  }
}

void CellRunner::bind(const Worker& worker) const {
  std::byte** const bases = table(worker);
  for (size_t i = 0; i < operands_.size(); ++i) bases[i] = operands_[i].data(worker);
  for (int32_t s = 0; s < cell_.states(); ++s) {
    bases[1 + s] = worker.scratch + state_offsets_[2 * size_t(s)];
    bases[other_base(s)] = worker.scratch + state_offsets_[2 * size_t(s) + 1];
  }
  bases[scratch_base()] = worker.scratch;
  bases[literal_base()] = const_cast<std::byte*>(literals_.data());
}

void CellRunner::step(const Worker& worker, std::byte* x, Block y, int64_t rows,
                      bool backward) const {
  std::byte** const bases = table(worker);
  bases[0] = x;
  fused_ ? step_fused(bases, y, rows, backward) : interpret(worker, y, rows, backward);
  for (int32_t s = 0; s < cell_.states(); ++s) {
    if (cell_.next[s] != 1 + s) std::swap(bases[1 + s], bases[other_base(s)]);
  }
}

void CellRunner::step_fused(std::byte* const* bases, Block y, int64_t rows, bool backward) const {
  const auto floats = [&](int64_t base) { return reinterpret_cast<float*>(bases[base]); };
  const bool has_c = cell_.states() == 2;
  cells().step(*fused_, {.rows = rows,
                         .pitch = slots_[1].pitch / 4,
                         .x_pitch = slots_[0].pitch / 4,
                         .y_pitch = y.pitch / 4,
                         .x = floats(0),
                         .h = floats(1),
                         .c = has_c ? floats(2) : nullptr,
                         .next_h = floats(other_base(0)),
                         .next_c = has_c ? floats(other_base(1))
                                         : floats(scratch_base()) + spare_.offset / 4,
                         .y = row_of<float>(y, 0),
                         .backward = backward});
}

void CellRunner::interpret(const Worker& worker, Block y, int64_t rows, bool backward) const {
  std::byte* const* const bases = table(worker);
  for (const Action& action : actions_) {
    Block blocks[4];
    Block* next = blocks;
    for (const Slot& slot : action.slots)
      *next++ = {bases[slot.base] + slot.offset, slot.pitch, slot.step};
    const Cell::Line* const line = action.line;
    if (action.loop != nullptr) {
      action.loop(blocks, action.flat ? 1 : rows, action.flat ? rows * line->size : line->size);
    } else if (line == nullptr) {
      loops().spread(blocks[0].data, blocks[1].data, blocks[1].pitch, rows, blocks[0].step);
    } else if (line->kind == LineKind::map) {
      run_scalar(action.scalar, blocks, rows, line->size);
    } else if (is_gemm(*line)) {
      multiply(worker, action, blocks, rows, backward);
    } else {
      for (int64_t row = 0; row < rows; ++row) compute(worker, action, blocks, row);
    }
  }
  const Block h = block(worker, slots_[cell_.next[0]]);
  for (int64_t row = 0; row < rows; ++row)
    std::memcpy(row_of<void>(y, row), row_of<void>(h, row), h.pitch);
}

void CellRunner::multiply(const Worker& worker, const Action& action, const Block* blocks,
                          int64_t rows, bool backward) const {
  const int64_t depth = action.line->args[0].size, columns = action.line->size;
  float* addresses[3][kMostRows];
  for (size_t i = 0; i < action.slots.size(); ++i)
    list_addresses(static_cast<void*>(addresses[i]), blocks[i].data, rows, blocks[i].pitch);
  const PackedFloats weights =
      action.shared < 0 ? action.weights : reinterpret_cast<float*>(worker.shared + action.shared);
  FloatProduct product{.rows = rows,
                       .depth = depth,
                       .a = addresses[1],
                       .c = addresses[0],
                       .residual = action.slots.size() > 2 ? addresses[2] : nullptr};
  const int64_t last = action.last_piece;
  for (int64_t i = 0; i <= last; i += action.piece) {
    product.c_shift = backward ? last - i : i;
    product.columns = std::min(action.piece, columns - product.c_shift);
    product.b = weights.after(product.c_shift * depth, 0);
    gemm().multiply(product);
  }
}

// A fold, a lookup, or a product of doubles or of integers.
void CellRunner::compute(const Worker& worker, const Action& action, const Block* blocks,
                         int64_t row) const {
  const Cell::Line& line = *action.line;
  if (line.kind == LineKind::fold)
    return fold_line(line, row_of<void>(blocks[1], row), row_of<void>(blocks[0], row));
  const Operand& operand = operands_[line.operand];
  const int64_t depth = line.args[0].size;
  if (line.kind == LineKind::lookup) {
    const int16_t* const entries = operand.data<int16_t>(worker);
    const int32_t* const indices = row_of<int32_t>(blocks[1], row);
    int16_t* const found = row_of<int16_t>(blocks[0], row);
    const int64_t last = operand.shape[0] - 1;
    for (int64_t i = 0; i < depth; ++i)
      found[i] = entries[std::clamp<int64_t>(indices[i], 0, last)];
  } else if (line.dtype == DType::f64) {
    const double* const x = row_of<double>(blocks[1], row);
    for (int64_t n = 0; n < line.size; ++n) {
      row_of<double>(blocks[0], row)[n] = std::inner_product(
          x, x + depth, operand.data<double>(worker) + n * operand.strides[0], 0.0);
    }
  } else {
    cells().multiply(row_of<int16_t>(blocks[1], row), {operand.data(worker), operand.strides[0], 1},
                     depth, line.size, row_of<int32_t>(blocks[0], row));
  }
}

}  // namespace rabbet::cpu
