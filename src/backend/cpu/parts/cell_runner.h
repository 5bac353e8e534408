#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/simd/cells.h"
#include "ir/cell.h"

namespace rabbet::cpu {

// Takes a step of the stage's Cell for several sequences at once: fused if it is a usual one, and
// otherwise with one vector loop a line. The scratch holds a table of where each operand lies, two
// copies of each state, and the lines that are still to be read.
class CellRunner {
 public:
  static constexpr int64_t kMostRows = 8 * kTileRows;

  CellRunner(const Site& site, int64_t rows);
  static bool takes(const Cell& cell);

  // Packs the float weights that are no constants into the shared scratch.
  void pack_weights(const Worker& worker) const;
  // Comes before a thread's first step.
  void bind(const Worker& worker) const;
  // Where a state's rows lie until the next step.
  Block state(const Worker& worker, int32_t state) const {
    return block(worker, slots_[1 + state]);
  }
  // y gets the first state. `backward` is the order in which weights are read; it changes no
  // result.
  void step(const Worker& worker, std::byte* x, Block y, int64_t rows, bool backward) const;

  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t shared_bytes() const { return shared_bytes_; }

 private:
  // Rows that lie `offset` bytes after an address in the table.
  struct Slot {
    int64_t base, offset, pitch, step;
  };
  struct Action {
    const Cell::Line* line;      // Null for one that spreads single elements over a vector.
    SmallVector<Slot, 4> slots;  // The result, then the arguments. A product may have a residual.
    Loop loop = nullptr;
    bool flat = false;  // All rows make one.
    Program scalar;     // Where there is no loop.
    PackedFloats weights;
    int64_t shared = -1;                // Where they lie instead, if they are no constant.
    int64_t piece = 0, last_piece = 0;  // Its columns, and where the last starts.
  };
  // A line, with a product of the line before it if they have one loop together.
  struct Work {
    int32_t line;
    const Cell::Line* inner;
    SmallVector<Cell::Part, 3> args;
  };

  static std::byte** table(const Worker& worker) {
    return reinterpret_cast<std::byte**>(worker.scratch);
  }
  static Block block(const Worker& worker, const Slot& slot) {
    return {table(worker)[slot.base] + slot.offset, slot.pitch, slot.step};
  }
  // The table has the operands, a second copy of each state, the scratch and the literals.
  int64_t other_base(int32_t state) const { return std::ssize(operands_) + state; }
  int64_t scratch_base() const { return other_base(cell_.states()); }
  int64_t literal_base() const { return scratch_base() + 1; }

  void add_actions(const Site& site);
  std::vector<Work> list_work() const;
  void place_leaves();
  Slot take_room(int64_t elements, int64_t size);
  Slot argument(const Cell::Part& part, bool broadcasts);
  void add_action(const Site& site, const Work& work);

  void step_fused(std::byte* const* bases, Block y, int64_t rows, bool backward) const;
  void interpret(const Worker& worker, Block y, int64_t rows, bool backward) const;
  void multiply(const Worker& worker, const Action& action, const Block* blocks, int64_t rows,
                bool backward) const;
  void compute(const Worker& worker, const Action& action, const Block* blocks, int64_t row) const;

  const Cell& cell_;
  const int64_t rows_;
  const std::optional<CellStep> fused_;
  std::vector<Operand> operands_;
  std::vector<Slot> slots_;  // One a line.
  Slot spare_{};             // For a fused cell without a c.
  std::vector<Slot> free_;
  std::vector<Action> actions_;
  std::vector<std::byte> literals_;
  Dims state_offsets_;  // Two for each.
  int64_t scratch_bytes_ = 0, shared_bytes_ = 0;
};

}  // namespace rabbet::cpu
