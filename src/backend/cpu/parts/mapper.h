#pragma once

#include <algorithm>

#include "backend/cpu/kernel.h"
#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

// What a Loop would do, for a program of inputs and then one instruction.
void run_scalar(const Program& alone, const Block* blocks, int64_t rows, int64_t columns);

// Interprets a scalar program over cache-sized chunks of a matrix, one vector loop an instruction.
// The matrix is `shape`: its last axis by all the others. At each index, every operand is read
// before any result is written.
// With `inner`, the columns stand for so many last axes of the operands and results, which need
// not act as one. In `shape` all but the last of those are 1, and only whole rows may be run.
class Mapper {
 public:
  // An operand or a result that is absent is the block that `run` is given: a kernel's own values.
  using Operands = SmallVector<std::optional<Operand>>;
  Mapper(const Program& program, const Operands& operands, const Operands& results,
         const Shape& shape, const Shape& inner = {});
  // From the anchor's result to the stage's: its epilogue, or else a copy. With `joins`, the
  // columns are as many of the last axes as act as one. Gives their number.
  static int64_t fit_finish(std::optional<Mapper>& mapper, const Site& site, bool joins = false);
  // As `mapper.emplace(...)`. If there is one already, it must be for this program.
  static void fit(std::optional<Mapper>& mapper, const Program& program, const Operands& operands,
                  const Operands& results, const Shape& shape, const Shape& inner = {});

  static Operands operands_of(const Site& site, std::span<const ValueId> values, ValueId held);
  // False if the program is too long.
  static bool takes(const Program& program);

  // `block` starts at (row, column) and has consecutive columns.
  void run(const Worker& worker, int64_t row, int64_t rows, int64_t column, int64_t columns,
           Block block = {}) const;
  int64_t scratch_bytes() const { return scratch_bytes_; }
  // Estimates. The scratch is that of two registers of floats.
  static constexpr int64_t kUsualScratchBytes = 8192;
  static double seconds_per_element(const Program& program);

 private:
  // Their blocks lie on the stack.
  static constexpr int kMostSlots = 256, kMostTerminals = 48;

  // All that the actions and registers depend on, of how an operand or a result lies.
  struct Access {
    bool consecutive = true, single = false;
    bool listed = false;  // Its columns lie at `spans`.
    bool level = false;   // Each long row holds one value.
    bool ragged = false;  // Many rows fill no vector, and do not follow each other.
    int64_t transposed_rows = 0;
    bool operator==(const Access&) const = default;
  };
  // An operand or a result, which slot `slot` holds.
  struct Terminal {
    Access bind(const Operand& operand, const Shape& shape, const Shape& inner);
    void list_spans(const Operand& operand, const Shape& inner);

    std::optional<Matrix> matrix;
    int position;  // Among the operands or the results.
    int slot;
    int size;
    bool direct;  // The slot is the memory itself, not a register.
    Access access;
    bool is_result;
    std::vector<Span> spans;
    int64_t span_bytes = 0;
  };
  struct Action {
    Loop loop;  // Null for an instruction that has only its scalar meaning.
    std::array<int, 4> slots;
    int arity;
    int scalar;  // Then its place in `scalars_`.
  };
  struct ValueSlot {
    int64_t offset = -1;  // Into the scratch for a register, into `literals_` for a literal.
    int size = 0;
    bool literal = false;
    bool uniform = false;  // The same everywhere, so only its first vector is held.
    bool level = false;    // The same for each row.
  };

  // Whether the value is no result.
  static bool is_inner(const Program& program, int32_t value) {
    return std::count(program.results.begin(), program.results.end(), value) == 0;
  }
  bool rebind(const Operands& operands, const Operands& results, const Shape& shape,
              const Shape& inner);
  std::optional<Action> byte_action(const Program& program, int32_t result);
  std::optional<Action> gate_action(const Program& program, int32_t result);
  // A slot beside those of the instructions, for elements of `size` bytes.
  int add_literal(std::span<const std::byte> bytes, int size);
  void add_actions(const Program& program);
  void fuse_quantize(const Program& program, std::span<const int> uses);
  void fuse_dequantize(const Program& program, std::span<const int> uses);
  void fuse_relu(const Program& program, std::span<const int> uses);
  void assign_registers();
  void read(const Terminal& terminal, Block memory, Block& held, int64_t rows,
            int64_t columns) const;
  // The `first` of a run computes the uniform values.
  void run_chunk(const Worker& worker, const Block* memory, int64_t rows, int64_t columns,
                 bool first) const;

  std::vector<ValueSlot> slots_;  // One an instruction.
  std::vector<Action> actions_;
  std::vector<Program> scalars_;
  std::vector<Terminal> terminals_;  // Operands, then results.
  size_t operands_ = 0;
  bool interleaves_ = false;  // The last two results alternate in memory.
  std::vector<std::byte> literals_;
  int64_t register_elements_, chunk_ = 0, widest_ = 0, tallest_ = INT64_MAX, scratch_bytes_ = 0;
};

}  // namespace rabbet::cpu
