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

// The code of every custom operator. Those are told apart by name.
constexpr int kCustomCode = 32;

struct Operator {
  std::string_view name;
  int code;  // In the schema's BuiltinOperator.
  Results (*lower)(const Call&);
  const OptionsTable* options = nullptr;  // Null if there is nothing to read.
  Domain domain = Domain::real;
};

using Operators = std::span<const Operator>;

extern const Operators kActivations, kArithmetic, kAttention, kBlocks, kCasts, kControl,
    kConvolutions, kDetection, kHashTables, kIndexing, kMovement, kNormalizations, kPools,
    kProducts, kQuantized, kRandom, kRecurrent, kReductions, kResizes, kSelections, kShapes,
    kSignals, kStablehlo, kVariables;

std::vector<Operators> all_operators();
// These give null if there is none.
const Operator* find_builtin(int code, bool is_circle);
const Operator* find_custom(std::string_view name);
std::string missing_builtin_name(int code, bool is_circle);
std::string why_unsupported(std::string_view name, bool is_custom);

inline bool is_operator(const NodeDef& node, std::string_view name) {
  return node.op != nullptr && node.op->name == name;
}

// The lowering of an operator that is one scalar function.
template <Opcode opcode>
Results unary(const Call& call) {
  return map(opcode, call[0]);
}

}  // namespace rabbet::tflite
