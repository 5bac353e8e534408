// What an operator's lowering is given, and the tables that list the operators.
#pragma once

#include "formats/tflite/model.h"
#include "ir/value_ops.h"

namespace rabbet::tflite {

// A tensor as it is stored. Unless it is quantized, scale and zero are absent.
struct Operand {
  Value stored, scale, zero;

  Value real() const { return scale ? dequantize(stored, scale, zero) : stored; }
  // These move the integers, so that Dequantize stays beside the operator that reads it.
  Operand transposed(const Dims& order) const;
  Operand reshaped(const Shape& shape) const;
};

// `stored`, with the quantization of `tensor`. Integers of 32 bits or more are plain numbers.
Operand operand_of(const TensorDef& tensor, Value stored);
// Quantizes real numbers if `tensor` is quantized; otherwise the type must be right already.
Value store(const TensorDef& tensor, Value value);

// One pass over a subgraph and those that it calls.
class Lowering {
 public:
  Lowering(Builder& builder, const Model& model, std::vector<Value> state, Watcher watch = {});
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;
  ~Lowering();

  std::vector<Value> run(const Subgraph& graph, std::span<const Value> inputs);
  // The nodes lowered so far, each time that it was.
  int64_t node_count() const { return node_count_; }

  Builder& builder;
  const Model& model;
  std::vector<Value> state;

 private:
  struct Frame {
    const Subgraph& graph;
    std::vector<Value> values;
    std::vector<int64_t> written;  // The tensors, less those that `live` has found dead.
    int64_t position = 0;
  };
  Value read(const Frame& frame, int64_t tensor);
  void lower(Frame& frame, const NodeDef& node);
  std::vector<Value> live();

  Watcher watch_;
  std::function<std::vector<Value>()> outer_live_;
  std::deque<Frame> frames_;
  int64_t node_count_ = 0;
};

// Inputs, then state -> outputs, then state.
std::vector<Value> lower_with_state(Builder& builder, const Subgraph& graph,
                                    std::span<const Value> operands, const Watcher& watch);

// An option's value, by its name in the operator's table.
class OptionReader {
 public:
  explicit OptionReader(const NodeDef& node) : node(node) {}

  int64_t integer(std::string_view name, int32_t fallback = 0) const;
  int choice(std::string_view name) const;  // An enumeration.
  bool flag(std::string_view name, bool fallback = false) const;
  double number(std::string_view name) const;
  Dims list(std::string_view name) const;
  int slot(std::string_view name) const;

  const NodeDef& node;
};

// One node being lowered.
class Call : public OptionReader {
 public:
  Call(Lowering& lowering, const Subgraph& graph, const NodeDef& node, std::vector<Value> operands);

  bool has(size_t i) const { return i < operands.size() && operands[i]; }
  // Operand i, in the operator's domain.
  Value operator[](size_t i) const { return stays_stored_ ? stored(i) : operand(i).real(); }
  Value stored(size_t i) const;
  Operand operand(size_t i) const { return operand_of(input(i), stored(i)); }
  // The first dynamic-range converters called their int8 weights uint8.
  Operand weights(size_t i) const;
  // Real numbers, also from wide integers: their scale counts in a bias, and in a conversion.
  Value scaled(size_t i) const;
  // An operand that decides a shape.
  Dims integers(size_t i) const { return need_integers(stored(i)); }
  int64_t scalar(size_t i) const;
  // Gives a variable tensor its next value.
  void update(size_t i, Value value) const;
  // Applies the option "activation".
  Value activated(Value x) const;

  const TensorDef& input(size_t i) const;
  const TensorDef& output(size_t i = 0) const;
  Builder& builder() const { return lowering.builder; }

  Lowering& lowering;
  const Subgraph& graph;
  std::vector<Value> operands;  // As stored.

 private:
  bool stays_stored_;
};

// A fused activation, by its code.
Value activate(Value x, int code);
// Fails unless `x` has that rank.
Value of_rank(Value x, int64_t rank, std::string_view what = "the input");

struct Results : std::vector<Value> {
  using vector::vector;
  Results(Value value) : vector{value} {}
  Results(std::vector<Value> values) : vector(std::move(values)) {}
};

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
Operators math_operators();
Operators reduction_operators();
Operators linear_operators();
Operators image_operators();
Operators shape_operators();
Operators index_operators();
Operators recurrent_operators();
Operators control_operators();
Operators signal_operators();
Operators detection_operators();
Operators stablehlo_operators();

std::vector<Operators> all_operators();
// Null if there is none.
const Operator* find_operator(std::string_view name, bool is_custom);
std::string builtin_name(int code, bool is_circle);
std::string why_unsupported(std::string_view name, bool is_custom);
// The subgraphs that a node runs.
Dims callees(const NodeDef& node);

}  // namespace rabbet::tflite
