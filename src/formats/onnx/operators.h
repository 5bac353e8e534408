// The table of ONNX operators. To add one, write its lowering in ops/ and list it there.
#pragma once

#include "formats/onnx/call.h"
#include "formats/words.h"

namespace rabbet::onnx {

constexpr int kVariadic = -1;

struct Operator {
  const char* type;  // With its domain in front, unless that is the standard one.
  Results (*lower)(const Call&);
  int max_inputs;
  const char* attributes = "";  // All that it understands, with spaces between.
  // In place of `lower`, for attributes that are large or hold strings. It is called once.
  PreparedLowering (*prepare)(const NodeAttributes&, StringTable&) = nullptr;
};
using Operators = std::span<const Operator>;

extern const Operators kActivations, kArithmetic, kAttention, kBlocks, kCasts, kCategories,
    kChannelBlocks, kControl, kConvolutions, kEnsembles, kFeatures, kFusedAttention, kGrids,
    kGroupQueryAttention, kIndexing, kLinearModels, kLosses, kMixtures, kMovement, kNgrams,
    kNormalizations, kPools, kProducts, kQuantized, kRandom, kRecurrent, kReductions, kRegions,
    kResizes, kSelections, kSequences, kShapes, kSignals, kSupportVectors, kText, kTraining;

// By type.
const std::map<std::string_view, const Operator*>& all_operators();

// Refuses a node whose type, opset, attributes or number of inputs are not understood.
const Operator& find_operator(const SourceNode& node);

}  // namespace rabbet::onnx
