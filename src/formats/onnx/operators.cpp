#include "formats/onnx/operators.h"

#include <algorithm>

namespace rabbet::onnx {

const std::map<std::string_view, const Operator*>& all_operators() {
  static const auto kOperators = [] {
    std::map<std::string_view, const Operator*> operators;
    for (const Operators family : {kActivations,    kArithmetic,
                                   kAttention,      kBlocks,
                                   kCasts,          kCategories,
                                   kChannelBlocks,  kControl,
                                   kConvolutions,   kEnsembles,
                                   kFeatures,       kFusedAttention,
                                   kGrids,          kGroupQueryAttention,
                                   kIndexing,       kLinearModels,
                                   kLosses,         kMixtures,
                                   kMovement,       kNgrams,
                                   kNormalizations, kPools,
                                   kProducts,       kQuantized,
                                   kRandom,         kRecurrent,
                                   kReductions,     kRegions,
                                   kResizes,        kSelections,
                                   kSequences,      kShapes,
                                   kSignals,        kSupportVectors,
                                   kText,           kTraining}) {
      for (const Operator& entry : family) operators[entry.type] = &entry;
    }
    return operators;
  }();
  return kOperators;
}

const Operator& find_operator(const SourceNode& node) {
  const auto found = all_operators().find(node.type);
  if (found == all_operators().end()) refuse("this operator is not supported");
  const Operator& entry = *found->second;
  // ONNX Runtime's domains have one version, and its tools do not always name it.
  const bool standard = node.type.find('.') == std::string::npos;
  const int64_t newest = standard                               ? kNewestOpset
                         : node.type.starts_with("ai.onnx.ml.") ? kNewestMlOpset
                                                                : 1;
  if (standard && node.opset < 1) refuse("the model gives no opset for the standard domain");
  if (node.opset > newest) refuse("opset {} is newer than {}, the last known", node.opset, newest);
  for (const Attribute& attribute : node.attributes) {
    // The first was a hint for the planner, and ONNX Runtime leaves the second kind to tools.
    if (attribute.name == "consumed_inputs" || attribute.name.starts_with("__")) continue;
    if (!has_word(entry.attributes, attribute.name)) {
      refuse("attribute '{}' is not supported", attribute.name);
    }
  }
  if (entry.max_inputs != kVariadic && std::ssize(node.inputs) > entry.max_inputs) {
    refuse("it has {} inputs, and at most {} are supported", node.inputs.size(), entry.max_inputs);
  }
  return entry;
}

}  // namespace rabbet::onnx
