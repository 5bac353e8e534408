#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

struct MissingBuiltin {
  int code;
  const char* name;
};

// The schemas' operators that have no lowering, so that messages can name them.
constexpr MissingBuiltin kMissingBuiltins[] = {
    {-9, "ATTENTION"},
    {-8, "RUN_MODEL"},
    {-4, "BCQ_GATHER"},
    {-3, "BCQ_FULLY_CONNECTED"},
    {15, "LSH_PROJECTION"},
    {29, "CONCAT_EMBEDDINGS"},
    {30, "SKIP_GRAM"},
    {31, "CALL"},
    {33, "EMBEDDING_LOOKUP_SPARSE"},
    {51, "DELEGATE"},
    {127, "PLACEHOLDER_FOR_GREATER_OP_CODES"},
    {162, "STABLEHLO_LOGISTIC"},
    {164, "STABLEHLO_DIVIDE"},
    {167, "STABLEHLO_RESHAPE"},
    {168, "STABLEHLO_CLAMP"},
    {169, "STABLEHLO_CONCATENATE"},
    {170, "STABLEHLO_BROADCAST_IN_DIM"},
    {171, "STABLEHLO_CONVOLUTION"},
    {172, "STABLEHLO_SLICE"},
    {173, "STABLEHLO_CUSTOM_CALL"},
    {174, "STABLEHLO_REDUCE"},
    {175, "STABLEHLO_ABS"},
    {177, "STABLEHLO_COSINE"},
    {178, "STABLEHLO_EXPONENTIAL"},
    {179, "STABLEHLO_FLOOR"},
    {180, "STABLEHLO_LOG"},
    {182, "STABLEHLO_NEGATE"},
    {183, "STABLEHLO_OR"},
    {184, "STABLEHLO_POWER"},
    {185, "STABLEHLO_REMAINDER"},
    {186, "STABLEHLO_RSQRT"},
    {187, "STABLEHLO_SELECT"},
    {188, "STABLEHLO_SUBTRACT"},
    {189, "STABLEHLO_TANH"},
    {191, "STABLEHLO_COMPARE"},
    {192, "STABLEHLO_CONVERT"},
    {193, "STABLEHLO_DYNAMIC_SLICE"},
    {194, "STABLEHLO_DYNAMIC_UPDATE_SLICE"},
    {196, "STABLEHLO_IOTA"},
    {197, "STABLEHLO_DOT_GENERAL"},
    {198, "STABLEHLO_REDUCE_WINDOW"},
    {199, "STABLEHLO_SORT"},
    {202, "STABLEHLO_TRANSPOSE"},
    {204, "STABLEHLO_RNG_BIT_GENERATOR"},
    {205, "REDUCE_WINDOW"},
    {208, "STABLEHLO_CBRT"},
};

// Negative codes are circle's alone.
bool may_be_builtin(int code, bool is_circle) { return code >= 0 || is_circle; }

template <class Matches>
const Operator* first_operator(const Matches& matches) {
  static const std::vector<Operators> families = all_operators();
  for (const Operators family : families) {
    for (const Operator& op : family) {
      if (matches(op)) return &op;
    }
  }
  return nullptr;
}

}  // namespace

std::vector<Operators> all_operators() {
  return {kActivations,  kArithmetic, kAttention,  kBlocks,   kCasts,     kControl,
          kConvolutions, kDetection,  kHashTables, kIndexing, kMovement,  kNormalizations,
          kPools,        kProducts,   kQuantized,  kRandom,   kRecurrent, kReductions,
          kResizes,      kSelections, kShapes,     kSignals,  kStablehlo, kVariables};
}

const Operator* find_builtin(int code, bool is_circle) {
  if (!may_be_builtin(code, is_circle)) return nullptr;
  return first_operator([&](const Operator& op) { return op.code == code; });
}

const Operator* find_custom(std::string_view name) {
  return first_operator(
      [&](const Operator& op) { return op.code == kCustomCode && op.name == name; });
}

std::string missing_builtin_name(int code, bool is_circle) {
  for (const MissingBuiltin& builtin : kMissingBuiltins) {
    if (builtin.code == code && may_be_builtin(code, is_circle)) return builtin.name;
  }
  return fmt::format("BUILTIN_{}", code);
}

std::string why_unsupported(std::string_view name, bool is_custom) {
  if (!is_custom) return fmt::format("the operator {} is not supported", name);
  if (name.starts_with("Flex")) {
    return fmt::format(
        "{} is a Flex operator, which needs TensorFlow itself; convert the model again with "
        "TFLITE_BUILTINS as the only supported_ops, or export it to ONNX",
        name);
  }
  if (name == "edgetpu-custom-op") {
    return "edgetpu-custom-op holds code compiled for an Edge TPU; use the file that was given to "
           "edgetpu_compiler, usually the same name without _edgetpu";
  }
  return fmt::format("the custom operator {} is not supported; supply it as a custom operator",
                     name);
}

}  // namespace rabbet::tflite
