// The table of TFLite operators. To add one, write its lowering in ops/ and list it there.
#pragma once

#include "formats/tflite/call.h"

namespace rabbet::tflite {

// What an operator sees of quantized operands. Real results are quantized for it.
enum class Domain : uint8_t {
  real,     // Real numbers.
  numbers,  // Real numbers; or plain integers, if the scales are zero.
  stored,   // The stored integers. It only moves elements, and so also serves complex tensors.
  either,   // The stored integers if operands and results are quantized alike, else real numbers.
  special,  // Everything as it is held, complex tensors and resources too.
};

struct Options {
  int tag = 0;              // In the union of options; 0 if there is nothing to read.
  std::string_view fields;  // Their names, in order of slot.
};
constexpr int kSecondUnion = 256;  // Added to the tags of the schema's second union.
constexpr Options kCustom{-1};

struct Operator {
  std::string_view name;
  Results (*lower)(const Call&);
  Options options = {};
  Domain domain = Domain::real;
};

using Operators = std::span<const Operator>;

extern const Operators kActivations, kArithmetic, kAttention, kBlocks, kCasts, kControl,
    kConvolutions, kDetection, kIndexing, kMovement, kNormalizations, kPools, kProducts, kQuantized,
    kRandom, kRecurrent, kReductions, kResizes, kSelections, kShapes, kSignals, kStablehlo,
    kVariables;

std::vector<Operators> all_operators();
// Null if there is none.
const Operator* find_operator(std::string_view name, bool is_custom);
std::string builtin_name(int code, bool is_circle);
std::string why_unsupported(std::string_view name, bool is_custom);

inline bool is_lowered_by(const NodeDef& node, Results (*lower)(const Call&)) {
  return node.op && node.op->lower == lower;
}

// The lowering of an operator that is one scalar function.
template <Opcode opcode>
Results unary(const Call& call) {
  return map(opcode, call[0]);
}

}  // namespace rabbet::tflite
