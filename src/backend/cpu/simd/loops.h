// One precompiled loop for each opcode of a scalar program, and copies between layouts.
#pragma once

#include "backend/cpu/isa.h"
#include "ir/program.h"

namespace rabbet::cpu {

// Part of a matrix: the bytes from one row to the next, and from one column to the next.
struct Block {
  std::byte* data;
  int64_t pitch, step;
};

template <class T>
T* row_of(const Block& block, int64_t row) {
  return reinterpret_cast<T*>(block.data + row * block.pitch);
}

// blocks[0] = f(blocks[1], ...). A block's step is its element's size, or 0 for a literal, which
// then fills 64 bytes.
using Loop = void (*)(const Block* blocks, int64_t rows, int64_t columns);

struct Loops {
  // Null if there is none. `from` is the type of the last argument.
  Loop (*find)(Opcode opcode, DType from, DType to);
  Loop mul_add;  // Of floats.
  Loop mul_add_relu, prelu;
  Loop interleave;  // Two blocks of 4-byte elements into one of pairs.
  // Any steps; elements have `size` bytes.
  void (*copy)(Block to, Block from, int64_t rows, int64_t columns, int64_t size);
};
RABBET_ROUTINES(Loops, loops)

}  // namespace rabbet::cpu
