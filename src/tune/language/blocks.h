// Rounds a matrix to one of GGUF's formats of blocks.
#pragma once

#include "ir/block_format.h"
#include "tune/rounding.h"

namespace rabbet::tune {

// The format has no offsets and no levels, and a row is whole blocks. Writes them to `bytes`, which
// must be zeros, and gives the values that they stand for.
Tensor round_to_blocks(Workshop& workshop, const Tensor& weights, const BlockFormat& format,
                       const RoundingInputs& inputs, std::span<uint8_t> bytes);

}  // namespace rabbet::tune
