#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

// In order of code, from 0 up.
constexpr std::string_view kBuiltins =
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE "
    "EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D "
    "LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 "
    "RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS "
    "SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER "
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE "
    "UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT "
    "LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG "
    "PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE "
    "EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD "
    "REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV "
    "REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU "
    "SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE "
    "RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE "
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM "
    "BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D "
    "IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL "
    "CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS "
    "RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE "
    "RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 "
    "UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD "
    "STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP "
    "STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE "
    "STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE "
    "STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE "
    "STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT "
    "STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT "
    "STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA "
    "STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE "
    "STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW "
    "STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE ";
// From -2 down.
constexpr std::string_view kCircleBuiltins =
    "INSTANCE_NORM BCQ_FULLY_CONNECTED BCQ_GATHER GRU RMS_NORM ROPE RUN_MODEL ATTENTION ";

std::vector<std::string_view> words(std::string_view text) {
  std::vector<std::string_view> list;
  for (size_t end; (end = text.find(' ')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    list.push_back(text.substr(0, end));
  }
  return list;
}

}  // namespace

std::string builtin_name(int code, bool is_circle) {
  static const auto shared = words(kBuiltins), circle = words(kCircleBuiltins);
  if (code >= 0 && code < std::ssize(shared)) return std::string(shared[code]);
  if (is_circle && code <= -2 && -2 - code < std::ssize(circle)) {
    return std::string(circle[-2 - code]);
  }
  return fmt::format("BUILTIN_{}", code);
}

std::vector<Operators> all_operators() {
  return {kActivations,  kArithmetic, kAttention, kBlocks,    kCasts,          kControl,
          kConvolutions, kDetection,  kIndexing,  kMovement,  kNormalizations, kPools,
          kProducts,     kQuantized,  kRandom,    kRecurrent, kReductions,     kResizes,
          kSelections,   kShapes,     kSignals,   kStablehlo, kVariables};
}

const Operator* find_operator(std::string_view name, bool is_custom) {
  static const std::vector<Operators> tables = all_operators();
  for (const Operators table : tables) {
    for (const Operator& op : table) {
      if (op.name == name && (op.options.tag == kCustom.tag) == is_custom) return &op;
    }
  }
  return nullptr;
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
