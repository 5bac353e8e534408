// One precompiled loop for each opcode of a scalar program, and copies between layouts.
#pragma once

#include "backend/cpu/isa.h"
#include "ir/program.h"

namespace rabbet::cpu {

// Part of a matrix: the bytes from one row to the next, and from one column to the next.
struct Block {
  Block() = default;
  Block(std::byte* data, int64_t pitch, int64_t step) : data(data), pitch(pitch), step(step) {}
  // Field by field. A wider load of what two stores have just written waits for all stores before.
  Block(const Block& other) : Block(other.data, other.pitch, other.step) {}
  Block& operator=(const Block& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    data = other.data;
    pitch = other.pitch;
    step = other.step;
    return *this;
  }

  std::byte* data;
  int64_t pitch, step;
};

template <class T>
T* row_of(const Block& block, int64_t row) {
  return reinterpret_cast<T*>(block.data + row * block.pitch);
}

// blocks[0] = f(blocks[1], ...). A block's step is its element's size, or else 0: then each of its
// rows starts with kSpreadBytes of equal elements. Rows of whole vectors are done in order.
using Loop = void (*)(const Block* blocks, int64_t rows, int64_t columns);
constexpr int64_t kSpreadBytes = 64;

// Where some bytes lie in a row of each of two blocks.
struct Span {
  int64_t to, from;
};

struct Loops {
  // Null if there is none. `from` is the type of the last argument.
  Loop (*find)(Opcode opcode, DType from, DType to);
  Loop mul_add;  // Of floats.
  Loop mul_add_relu, prelu;
  Loop gate;  // Of x, y and a limit: x where 0 < y < limit, else 0. A limit of NaN is none.
  // cast(round(x / scale) + zero) and (cast(x) - zero) * scale, with floats; null for a type
  // without.
  Loop (*find_quantize)(DType to);
  Loop (*find_dequantize)(DType from);
  Loop interleave;  // Two blocks of 4-byte elements into one of pairs.
  // Any steps; elements have `size` bytes.
  void (*copy)(Block to, Block from, int64_t rows, int64_t columns, int64_t size);
  // One element of each row, into kSpreadBytes of its own.
  void (*spread)(std::byte* to, const std::byte* from, int64_t pitch, int64_t rows, int64_t size);
  // In each row, so many bytes at each span. Steps play no part.
  void (*copy_spans)(Block to, Block from, int64_t rows, std::span<const Span> spans,
                     int64_t bytes);
};
RABBET_ROUTINES(Loops, loops)

}  // namespace rabbet::cpu
