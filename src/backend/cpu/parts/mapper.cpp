#include "backend/cpu/parts/mapper.h"

#include <algorithm>

#include "base/watch.h"

namespace rabbet::cpu {
namespace {

constexpr int64_t kChunk = 1024;  // Elements; a few registers of them stay in the first cache.
// Without registers a chunk only bounds the time between looks at the watch.
constexpr int64_t kLongChunk = 1 << 20;
// A transposed operand is read in squares, which use whole cache lines both ways.
constexpr int64_t kSquareSide = 32, kLongSquareSide = 1024;
// From so many short rows on, it pays to put them side by side.
constexpr int64_t kManyRows = 16;
// Estimates: one loop over one element, and the loops that a heavy opcode counts as.
constexpr double kPassSeconds = 6e-11, kHeavyPasses = 7;

int64_t elements_of_register(const Shape& shape) {
  return std::min(kChunk, round_up(count(shape), kLineFloats));
}

bool same_start(const std::optional<Operand>& a, const std::optional<Operand>& b,
                int64_t shift = 0) {
  return a && b && a->base == b->base && a->offset + shift == b->offset;
}

// The last axis takes the extents of those before it, which keep 1.
void join_last_axes(Shape& shape, Mapper::Operands& operands, Mapper::Operands& results) {
  SmallVector<Operand*, 8> all;
  for (Mapper::Operands* side : {&operands, &results}) {
    for (std::optional<Operand>& operand : *side) {
      if (operand) all.push_back(&*operand);
    }
  }
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    const auto follows = [&](const Operand* o) {
      return o->strides[axis] == o->strides.back() * shape.back();
    };
    if (shape.back() == 1) {
      for (Operand* operand : all) operand->strides.back() = operand->strides[axis];
    } else if (shape[axis] != 1 && !std::ranges::all_of(all, follows)) {
      return;
    }
    shape.back() *= std::exchange(shape[axis], 1);
  }
}

}  // namespace

void run_scalar(const Program& alone, const Block* blocks, int64_t rows, int64_t columns) {
  constexpr int64_t kPiece = 64;
  Scalar registers[4 * kPiece];
  const size_t arity = alone.code.size() - 1;
  const auto real = info(alone.code[arity].opcode).real;
  if (real != nullptr && alone.code[arity].dtype == DType::f64) {
    const Block a = blocks[1], b = blocks[std::min<size_t>(arity, 2)], c = blocks[arity];
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < columns; ++i) {
        const auto at = [&](const Block& x) { return row_of<double>(x, row)[i * x.step / 8]; };
        row_of<double>(blocks[0], row)[i] = real(at(a), at(b), at(c));
      }
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t first = 0; first < columns; first += kPiece) {
      const int64_t n = std::min(kPiece, columns - first);
      const auto at = [&](const Block& b, int64_t i) {
        return b.data + row * b.pitch + (first + i) * b.step;
      };
      for (size_t a = 0; a < arity; ++a) {
        load(alone.code[a].dtype, at(blocks[a + 1], 0), blocks[a + 1].step == 0 ? 0 : 1, n,
             registers + a * n);
      }
      interpret(alone, n, registers);
      for (int64_t i = 0; i < n; ++i)
        store(alone.code[arity].dtype, at(blocks[0], i), registers[arity * n + i]);
    }
  }
}

Mapper::Operands Mapper::operands_of(const Site& site, std::span<const ValueId> values,
                                     ValueId held) {
  Operands result(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != held) result[i] = site.operand(values[i]);
  }
  return result;
}

bool Mapper::takes(const Program& program) {
  const auto inputs = std::count_if(program.code.begin(), program.code.end(),
                                    [](const Instruction& i) { return i.opcode == Opcode::input; });
  return program.code.size() < kMostSlots && inputs + program.results.size() <= kMostTerminals;
}

double Mapper::seconds_per_element(const Program& program) {
  double passes = 1;
  for (const Instruction& i : program.code) {
    if (!is_leaf(i.opcode)) passes += is_heavy(i.opcode) ? kHeavyPasses : 1;
  }
  return passes * kPassSeconds;
}

int64_t Mapper::fit_finish(std::optional<Mapper>& mapper, const Site& site, bool joins) {
  const ValueId held = site.stage.anchor.outputs[0];
  auto [dtype, shape] = site.graph.type(held);
  const std::optional<Node>& map = site.stage.epilogue;
  Operands operands = map ? operands_of(site, map->inputs, held) : Operands(1);
  Operands results = map ? operands_of(site, map->outputs, held) : Operands{site.operand(held)};
  if (joins) join_last_axes(shape, operands, results);
  Program copy;
  if (!map) copy.results = {copy.input(0, dtype)};
  fit(mapper, map ? map->as<Map>()->program : copy, operands, results, shape);
  return shape.empty() ? 1 : shape.back();
}

void Mapper::fit(std::optional<Mapper>& mapper, const Program& program, const Operands& operands,
                 const Operands& results, const Shape& shape, const Shape& inner) {
  if (!mapper || !mapper->rebind(operands, results, shape, inner))
    mapper.emplace(program, operands, results, shape, inner);
}

// Lists none if the axes act as one. A span is as long as the innermost axes allow.
void Mapper::Terminal::list_spans(const Operand& operand, const Shape& inner) {
  spans.clear();
  const auto strides = std::span(operand.strides).last(inner.size());
  size_t axes = inner.size();
  int64_t joined = 1;
  for (; axes > 0 && strides[axes - 1] == joined * strides.back(); --axes)
    joined *= inner[axes - 1];
  if (axes == 0) return;
  if (strides.back() != 1) {
    axes = inner.size();
    joined = 1;
  }
  span_bytes = joined * size;
  for (int64_t i = 0; i < count(inner, 0, axes); ++i) {
    int64_t place = 0, rest = i;
    for (size_t a = axes; a-- > 0; rest /= inner[a]) place += rest % inner[a] * strides[a] * size;
    spans.push_back(is_result ? Span{place, i * span_bytes} : Span{i * span_bytes, place});
  }
}

Mapper::Access Mapper::Terminal::bind(const Operand& operand, const Shape& shape,
                                      const Shape& inner) {
  const int64_t step = matrix.emplace(operand, shape).step(), pitch = matrix->pitch();
  list_spans(operand, inner);
  if (!spans.empty()) return {.consecutive = false, .listed = true};
  const int64_t columns = shape.empty() ? 1 : shape.back(), bytes = columns * size;
  const int64_t rows = count(shape) / std::max<int64_t>(columns, 1);
  return {.consecutive = step == size,
          .single = count(operand.shape) == 1,
          .level = step == 0 && bytes >= 2 * kSpreadBytes,
          .ragged = bytes < kSpreadBytes && pitch != bytes && rows >= kManyRows,
          .transposed_rows = pitch == size && step > size ? std::min(rows, kSquareSide) : 0};
}

// What several results need depends on their very addresses.
bool Mapper::rebind(const Operands& operands, const Operands& results, const Shape& shape,
                    const Shape& inner) {
  if (results.size() > 1 || elements_of_register(shape) != register_elements_) return false;
  for (Terminal& terminal : terminals_) {
    const auto& operand = (terminal.is_result ? results : operands)[terminal.position];
    if (operand && terminal.bind(*operand, shape, inner) != terminal.access) return false;
  }
  return true;
}

Mapper::Mapper(const Program& program, const Operands& operands, const Operands& results,
               const Shape& shape, const Shape& inner)
    : slots_(program.code.size()), register_elements_(elements_of_register(shape)) {
  terminals_.reserve(operands.size() + results.size());
  const auto add_terminal = [&](bool is_result, int position, int slot) -> Terminal& {
    Terminal& terminal = terminals_.emplace_back(
        Terminal{.position = position, .slot = slot, .size = slots_[slot].size});
    terminal.is_result = is_result;
    if (const std::optional<Operand>& operand = (is_result ? results : operands)[position])
      terminal.access = terminal.bind(*operand, shape, inner);
    terminal.direct = terminal.access.consecutive && !terminal.access.ragged;
    return terminal;
  };
  for (int v = 0; v < std::ssize(slots_); ++v) {
    const Instruction& instruction = program.code[v];
    ValueSlot& slot = slots_[v];
    slot.size = static_cast<int>(size_of(instruction.dtype));
    if (instruction.opcode == Opcode::literal) {
      slot = {std::ssize(literals_), slot.size, true, true};
      literals_.resize(slot.offset + kSpreadBytes);
      for (int64_t i = 0; i < kSpreadBytes; i += slot.size)
        store(instruction.dtype, &literals_[slot.offset + i], instruction.value);
    } else if (instruction.opcode == Opcode::input) {
      const auto& operand = operands[instruction.args[0]];
      Terminal& terminal = add_terminal(false, instruction.args[0], v);
      slot.uniform = !terminal.direct && terminal.access.single && is_inner(program, v);
      slot.level = terminal.access.level && is_inner(program, v);
      // One result may be written over an operand that is itself another result.
      if (results.size() > 1 && !is_inner(program, v) &&
          std::any_of(results.begin(), results.end(),
                      [&](const auto& r) { return same_start(r, operand); })) {
        terminal.direct = false;
      }
    }
  }
  operands_ = terminals_.size();
  add_actions(program);
  // Of two results that may interleave, the one at the lower address comes first.
  const bool paired =
      results.size() == 2 && results[0] && results[1] && results[0]->strides == results[1]->strides;
  const bool swapped = paired && same_start(results[1], results[0], 4);
  for (size_t i = 0; i < results.size(); ++i) {
    const auto r = static_cast<int>(swapped ? 1 - i : i);
    Terminal& terminal = add_terminal(true, r, program.results[r]);
    terminal.direct = terminal.direct && results.size() == 1 && !actions_.empty() &&
                      actions_.back().slots[0] == terminal.slot;
  }
  // A copy needs no register, unless spans are listed and the other side is not consecutive.
  if (program.code.size() == 1 && operands_ == 1 && results.size() == 1) {
    const Access &from = terminals_[0].access, &to = terminals_[1].access;
    terminals_[0].direct = !from.listed && (from.consecutive || !to.listed);
    terminals_[1].direct = from.listed && to.consecutive;
  }
  if (paired) {
    const Terminal* pair = &terminals_[operands_];
    interleaves_ =
        (same_start(results[0], results[1], 4) || same_start(results[1], results[0], 4)) &&
        std::all_of(pair, pair + 2, [&](const Terminal& e) {
          return e.size == 4 && e.matrix->step() == 8 && !e.access.listed &&
                 !slots_[e.slot].literal;
        });
  }
  assign_registers();
}

void Mapper::assign_registers() {
  SmallVector<size_t, 32> last_use(slots_.size());
  for (size_t a = 0; a < actions_.size(); ++a) {
    for (int i = 1; i <= actions_[a].arity; ++i) last_use[actions_[a].slots[i]] = a;
  }
  for (size_t e = operands_; e < terminals_.size(); ++e)
    last_use[terminals_[e].slot] = actions_.size();
  SmallVector<ValueSlot, 8> free;
  bool streams = true;  // No register holds more than a vector for each row of a chunk.
  const auto assign = [&](ValueSlot& slot) {
    if (slot.uniform) {  // It outlasts the chunks.
      slot.offset = std::exchange(scratch_bytes_, scratch_bytes_ + kSpreadBytes);
      return;
    }
    streams = streams && slot.level;
    if (slot.level) tallest_ = std::min(tallest_, register_elements_ * slot.size / kSpreadBytes);
    const auto fit = std::find_if(free.begin(), free.end(),
                                  [&](const ValueSlot& s) { return s.size == slot.size; });
    slot.offset = fit == free.end() ? scratch_bytes_ : fit->offset;
    if (fit == free.end()) {
      scratch_bytes_ += round_up(register_elements_ * slot.size, kAlignment);
    } else {
      free.erase(fit);
    }
  };
  for (size_t e = 0; e < operands_; ++e) {
    if (!terminals_[e].direct && !(actions_.empty() && terminals_.back().direct))
      assign(slots_[terminals_[e].slot]);
  }
  for (size_t a = 0; a < actions_.size(); ++a) {
    const std::array<int, 4>& slots = actions_[a].slots;
    for (int i = 1; i <= actions_[a].arity; ++i) {
      const ValueSlot& slot = slots_[slots[i]];
      if (last_use[slots[i]] != a || slot.offset < 0 || slot.uniform || slot.level) continue;
      free.push_back(slot);
      last_use[slots[i]] = SIZE_MAX;
    }
    if (a + 1 < actions_.size() || !terminals_.back().direct) assign(slots_[slots[0]]);
  }
  chunk_ = widest_ = streams ? kLongChunk : register_elements_;
  if (!streams) tallest_ = INT64_MAX;
  if (std::ranges::any_of(terminals_, [](const Terminal& t) { return t.access.listed; })) return;
  for (const Terminal& terminal : terminals_) {
    if (const int64_t rows = terminal.access.transposed_rows; rows > 0)
      widest_ = std::min(widest_, streams ? kLongSquareSide : kChunk / rows);
  }
}

void Mapper::run(const Worker& worker, int64_t row, int64_t rows, int64_t column, int64_t columns,
                 Block block) const {
  Block starts[kMostTerminals];
  Block memory[kMostTerminals];
  const int64_t width = std::min(columns, widest_);
  const int64_t height = std::min(chunk_ / width, tallest_);
  Pace pace;
  bool first = true;
  const bool only_copies = slots_.size() == 1 && operands_ == 1 && terminals_.size() == 2 &&
                           terminals_[0].direct && !terminals_[1].access.listed;
  for (int64_t done = 0; done < rows;) {
    int64_t run_rows = rows - done;
    for (size_t e = 0; e < terminals_.size(); ++e) {
      if (const std::optional<Matrix>& matrix = terminals_[e].matrix) {
        const Matrix::EvenRows run = matrix->rows_from(worker, row + done);
        starts[e] = {run.data + column * matrix->step(), matrix->pitch(), matrix->step()};
        run_rows = std::min(run_rows, run.rows);
      } else {
        starts[e] = {block.data + done * block.pitch, block.pitch, terminals_[e].size};
      }
    }
    for (int64_t y = 0; y < run_rows; y += height) {
      for (int64_t x = 0; x < columns; x += width) {
        const auto part = [&](size_t e) {
          const auto& [data, pitch, step] = starts[e];
          return Block{data + y * pitch + x * step, pitch, step};
        };
        const int64_t down = std::min(height, run_rows - y), across = std::min(width, columns - x);
        if (only_copies) {
          loops().copy(part(1), part(0), down, across, terminals_[0].size);
        } else {
          for (size_t e = 0; e < terminals_.size(); ++e) memory[e] = part(e);
          run_chunk(worker, memory, down, across, std::exchange(first, false));
        }
        pace(down * across);
      }
    }
    done += run_rows;
  }
}

// Into the block that holds the operand's slot.
void Mapper::read(const Terminal& terminal, Block memory, Block& held, int64_t rows,
                  int64_t columns) const {
  const Loops& routines = loops();
  const int64_t size = terminal.size;
  const ValueSlot& slot = slots_[terminal.slot];
  if (slot.uniform || (slot.level && columns * size >= kSpreadBytes)) {
    routines.spread(held.data, memory.data, memory.pitch, slot.uniform ? 1 : rows, size);
    held = {held.data, slot.uniform ? 0 : kSpreadBytes, 0};
  } else if (!terminal.access.listed) {
    routines.copy(held, memory, rows, columns, size);
  } else if (memory.pitch != 0) {
    routines.copy_spans(held, memory, rows, terminal.spans, terminal.span_bytes);
  } else {
    routines.copy_spans(held, memory, 1, terminal.spans, terminal.span_bytes);
    routines.copy({held.data + held.pitch, held.pitch, size}, {held.data, 0, size}, rows - 1,
                  columns, size);
  }
}

void Mapper::run_chunk(const Worker& worker, const Block* memory, int64_t rows, int64_t columns,
                       bool first) const {
  const Loops& routines = loops();
  Block blocks[kMostSlots];
  for (size_t s = 0; s < slots_.size(); ++s) {
    const ValueSlot& slot = slots_[s];
    if (slot.offset < 0) continue;
    blocks[s] = slot.literal ? Block{const_cast<std::byte*>(&literals_[slot.offset]), 0, 0}
                : slot.uniform
                    ? Block{worker.scratch + slot.offset, 0, 0}
                    : Block{worker.scratch + slot.offset, columns * slot.size, slot.size};
  }
  for (size_t e = 0; e < terminals_.size(); ++e) {
    if (terminals_[e].direct) blocks[terminals_[e].slot] = memory[e];
  }
  for (size_t e = 0; e < operands_; ++e) {
    if (!terminals_[e].direct && (first || !slots_[terminals_[e].slot].uniform))
      read(terminals_[e], memory[e], blocks[terminals_[e].slot], rows, columns);
  }
  for (const Action& action : actions_) {
    Block args[4];
    bool flat = true;
    for (int i = 0; i <= action.arity; ++i) {
      args[i] = blocks[action.slots[i]];
      flat = flat && args[i].pitch == columns * args[i].step;
    }
    int64_t width = flat ? rows * columns : columns;
    if (const ValueSlot& result = slots_[action.slots[0]]; result.uniform) {
      if (!first) continue;
      args[0].step = result.size;
      width = kSpreadBytes / result.size;
    }
    if (action.loop != nullptr) {
      action.loop(args, flat ? 1 : rows, width);
    } else {
      run_scalar(scalars_[action.scalar], args, flat ? 1 : rows, width);
    }
  }
  if (interleaves_) {
    const Block args[] = {memory[operands_], blocks[terminals_[operands_].slot],
                          blocks[terminals_.back().slot]};
    return routines.interleave(args, rows, columns);
  }
  for (size_t e = operands_; e < terminals_.size(); ++e) {
    const Terminal& result = terminals_[e];
    if (result.access.listed) {
      routines.copy_spans(memory[e], blocks[result.slot], rows, result.spans, result.span_bytes);
    } else if (!result.direct) {
      routines.copy(memory[e], blocks[result.slot], rows, columns, result.size);
    }
  }
}

}  // namespace rabbet::cpu
