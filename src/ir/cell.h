// One step of a recurrent layer for one sequence, as a short program over vectors.
#pragma once

#include <vector>

#include "ir/program.h"

namespace rabbet {

// Single assignment: a line's position names its vector. It holds no extent of time or batch.
struct Cell {
  // Neighbouring elements of an earlier line.
  struct Part {
    int32_t line;
    int64_t start, size;
  };

  struct Line {
    enum class Kind : uint8_t {
      operand,  // A row of x, a state as the step before left it, or a vector.
      literal,  // One element, `value`.
      map,      // `opcode` of each element of the arguments. One of a single element broadcasts.
      product,  // args[0] w', with w[size,K]: of one float type, or int16 by int8 to int32.
      fold,     // One element: all of args[0], combined by `opcode`, which is add, max or min.
      lookup,   // The entries of an int16 table at the int32 indices args[0], clamped to its ends.
    };

    Kind kind;
    DType dtype;
    int64_t size;
    SmallVector<Part, 3> args;
    Opcode opcode = Opcode::input;
    int32_t operand = -1;  // Of the primitive: the vector, the weights or the table.
    Scalar value{.whole = 0};
  };

  // The first lines are the primitive's first operands: x, and then the states.
  std::vector<Line> lines;
  // For each state, the line that replaces it after a step: a map of its own, or the state itself.
  SmallVector<int32_t> next;

  int32_t states() const { return static_cast<int32_t>(next.size()); }
  Part whole(int32_t line) const { return {line, 0, lines[line].size}; }
  // A map as a scalar program: an input for each argument, and one instruction.
  Program program(const Line& map) const;
  // The products and the other operations on elements in one step.
  int64_t work() const;
};

// Fails the run unless a sequence of so many steps can have that length.
int64_t checked_length(int64_t length, int64_t steps);

}  // namespace rabbet
