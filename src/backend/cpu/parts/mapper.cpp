#include "backend/cpu/parts/mapper.h"

#include <algorithm>

#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// Their blocks lie on the stack.
constexpr int kMostSlots = 256, kMostTerminals = 48;
constexpr int64_t kChunk = 1024;  // Elements; a few registers of them stay in the first cache.
// Without registers a chunk only bounds the time between looks at the watch.
constexpr int64_t kLongChunk = 1 << 20;
// What is the same everywhere fills the widest vector.
constexpr int64_t kLiteralBytes = 64, kUniformElements = 16;
// A transposed operand is read in squares of one chunk, which use whole cache lines both ways.
constexpr int64_t kSquareSide = 32;
// Estimates: one loop over one element, and the loops that a heavy opcode counts as.
constexpr double kPassSeconds = 6e-11, kHeavyPasses = 7;

int64_t elements_of_register(const Shape& shape) {
  return std::min(kChunk, round_up(count(shape), kUniformElements));
}

bool same_start(const std::optional<Operand>& a, const std::optional<Operand>& b,
                int64_t shift = 0) {
  return a && b && a->base == b->base && a->offset + shift == b->offset;
}

}  // namespace

void run_scalar(const Program& alone, const Block* blocks, int64_t rows, int64_t columns) {
  constexpr int64_t kPiece = 64;
  Scalar registers[4 * kPiece];
  const size_t arity = alone.code.size() - 1;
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

void Mapper::fit_finish(std::optional<Mapper>& mapper, const Site& site) {
  const ValueId held = site.stage.anchor.outputs[0];
  const auto& [dtype, shape] = site.graph.type(held);
  if (const std::optional<Node>& map = site.stage.epilogue) {
    return fit(mapper, map->as<Map>()->program, operands_of(site, map->inputs, held),
               operands_of(site, map->outputs, held), shape);
  }
  Program copy;
  copy.results = {copy.input(0, dtype)};
  fit(mapper, copy, Operands(1), {site.operand(held)}, shape);
}

void Mapper::fit(std::optional<Mapper>& mapper, const Program& program, const Operands& operands,
                 const Operands& results, const Shape& shape) {
  if (!mapper || !mapper->rebind(operands, results, shape))
    mapper.emplace(program, operands, results, shape);
}

Mapper::Access Mapper::Terminal::bind(const Operand& operand, const Shape& shape) {
  const int64_t step = matrix.emplace(operand, shape).step();
  return {step == size, matrix->pitch() == size && step >= kLineFloats * 4,
          count(operand.shape) == 1};
}

// What several results need depends on their very addresses.
bool Mapper::rebind(const Operands& operands, const Operands& results, const Shape& shape) {
  if (results.size() > 1 || elements_of_register(shape) != register_elements_) return false;
  for (size_t e = 0; e < terminals_.size(); ++e) {
    Terminal& terminal = terminals_[e];
    const std::optional<Operand>& operand = (e < operands_ ? operands : results)[terminal.position];
    if (operand && terminal.bind(*operand, shape) != terminal.access) return false;
  }
  return true;
}

Mapper::Mapper(const Program& program, const Operands& operands, const Operands& results,
               const Shape& shape)
    : slots_(program.code.size()),
      register_elements_(elements_of_register(shape)),
      chunk_(register_elements_),
      widest_(chunk_) {
  terminals_.reserve(operands.size() + results.size());
  const auto add_terminal = [&](const Operands& side, int position, int slot) -> Terminal& {
    Terminal& terminal = terminals_.emplace_back(Terminal{{}, position, slot, slots_[slot].size});
    if (side[position]) terminal.access = terminal.bind(*side[position], shape);
    terminal.direct = terminal.access.consecutive;
    if (terminal.access.transposed) widest_ = std::min<int64_t>(widest_, kSquareSide);
    return terminal;
  };
  for (int v = 0; v < std::ssize(slots_); ++v) {
    const Instruction& instruction = program.code[v];
    ValueSlot& slot = slots_[v];
    slot.size = static_cast<int>(size_of(instruction.dtype));
    if (instruction.opcode == Opcode::literal) {
      slot = {std::ssize(literals_), slot.size, true, true};
      literals_.resize(slot.offset + kLiteralBytes);
      for (int64_t i = 0; i < kLiteralBytes; i += slot.size)
        store(instruction.dtype, &literals_[slot.offset + i], instruction.value);
    } else if (instruction.opcode == Opcode::input) {
      const auto& operand = operands[instruction.args[0]];
      Terminal& terminal = add_terminal(operands, instruction.args[0], v);
      slot.uniform = !terminal.direct && terminal.access.single && is_inner(program, v);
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
    Terminal& terminal = add_terminal(results, r, program.results[r]);
    terminal.direct = terminal.direct && results.size() == 1 && !actions_.empty() &&
                      actions_.back().slots[0] == terminal.slot;
  }
  if (paired) {
    const Terminal* pair = &terminals_[operands_];
    interleaves_ =
        (same_start(results[0], results[1], 4) || same_start(results[1], results[0], 4)) &&
        std::all_of(pair, pair + 2, [&](const Terminal& e) {
          return e.size == 4 && e.matrix->step() == 8 && !slots_[e.slot].literal;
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
  const auto assign = [&](ValueSlot& slot) {
    const auto fit = std::find_if(free.begin(), free.end(),
                                  [&](const ValueSlot& s) { return s.size == slot.size; });
    slot.offset = fit == free.end() ? scratch_bytes_ : fit->offset;
    if (fit == free.end()) {
      scratch_bytes_ += round_up(chunk_ * slot.size, kAlignment);
    } else {
      free.erase(fit);
    }
  };
  for (size_t e = 0; e < operands_; ++e) {
    if (!terminals_[e].direct) assign(slots_[terminals_[e].slot]);
  }
  for (size_t a = 0; a < actions_.size(); ++a) {
    const std::array<int, 4>& slots = actions_[a].slots;
    for (int i = 1; i <= actions_[a].arity; ++i) {
      const ValueSlot& slot = slots_[slots[i]];
      if (last_use[slots[i]] != a || slot.offset < 0 || slot.uniform) continue;
      free.push_back(slot);
      last_use[slots[i]] = SIZE_MAX;
    }
    if (a + 1 < actions_.size() || !terminals_.back().direct) assign(slots_[slots[0]]);
  }
  if (scratch_bytes_ == 0 && widest_ == chunk_) chunk_ = widest_ = kLongChunk;
}

void Mapper::run(const Worker& worker, int64_t row, int64_t rows, int64_t column, int64_t columns,
                 Block block) const {
  Block starts[kMostTerminals];
  Block memory[kMostTerminals];
  const int64_t width = std::min(columns, widest_);
  const int64_t height = chunk_ / width;
  Pace pace;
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
        for (size_t e = 0; e < terminals_.size(); ++e) {
          memory[e] = starts[e];
          memory[e].data += y * starts[e].pitch + x * starts[e].step;
        }
        const int64_t down = std::min(height, run_rows - y), across = std::min(width, columns - x);
        run_chunk(worker, memory, down, across);
        pace(down * across);
      }
    }
    done += run_rows;
  }
}

void Mapper::run_chunk(const Worker& worker, const Block* memory, int64_t rows,
                       int64_t columns) const {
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
    const Terminal& terminal = terminals_[e];
    if (terminal.direct) {
      blocks[terminal.slot] = memory[e];
    } else if (e < operands_ && slots_[terminal.slot].uniform) {
      routines.copy({blocks[terminal.slot].data, 0, terminal.size}, {memory[e].data, 0, 0}, 1,
                    kUniformElements, terminal.size);
    } else if (e < operands_) {
      routines.copy(blocks[terminal.slot], memory[e], rows, columns, terminal.size);
    }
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
      args[0].step = result.size;
      width = kUniformElements;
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
    if (!terminals_[e].direct)
      routines.copy(memory[e], blocks[terminals_[e].slot], rows, columns, terminals_[e].size);
  }
}

}  // namespace rabbet::cpu
