// The members of `Loops` that only move elements.
#pragma once

#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu::RABBET_ISA {

void interleave(const Block* blocks, int64_t rows, int64_t columns);
void copy(Block to, Block from, int64_t rows, int64_t columns, int64_t size);
void spread(std::byte* to, const std::byte* from, int64_t pitch, int64_t rows, int64_t size);
void copy_spans(Block to, Block from, int64_t rows, std::span<const Span> spans, int64_t bytes);

}  // namespace rabbet::cpu::RABBET_ISA
