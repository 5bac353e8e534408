// An ONNX model after parsing: names have become slots, and operators have become functions.
#pragma once

#include "formats/source.h"

namespace rabbet::onnx {

constexpr int64_t kNewestOpset = 28, kNewestMlOpset = 5;

// The place of a named value within one body.
using NameSlot = int32_t;
constexpr NameSlot kNoSlot = -1;

// Where the message of an initializer, or of a Constant node's attribute, starts in the file.
using Origin = const char*;

struct Body;
struct Operator;
class Call;
struct Results;

// It must hold no Value.
using PreparedLowering = std::function<Results(const Call&)>;

struct Attribute {
  enum class Kind : uint8_t { other, integers, reals, strings, tensor, graph };

  std::string name;
  Kind kind = Kind::other;
  bool list = false;  // Otherwise the vector of its kind holds one element.
  Dims integers;
  std::vector<double> reals;
  std::vector<std::string> strings;
  Constant tensor;
  std::shared_ptr<const Body> graph;
  Origin origin = nullptr;  // Null if it cannot be written again by itself.
};

struct SourceNode {
  std::string name;
  std::string type;  // With its domain in front, unless that is the standard one.
  int64_t opset = 0;
  int64_t place = 0;  // Among the nodes of its graph in the file.
  std::vector<NameSlot> inputs, outputs;
  std::vector<NameSlot> reads;  // The inputs that are present, and what its graphs capture.
  std::vector<Attribute> attributes;

  // One of these four is set.
  const Operator* built_in = nullptr;
  std::shared_ptr<const Body> function;
  CustomLowering custom;
  std::string problem;

  PreparedLowering prepared;  // What `built_in` has made of the attributes, which are then gone.
};

// The main graph, a branch, the body of a loop, or one call of a function.
struct Body {
  struct Capture {
    NameSlot outer, inner;
  };

  int64_t id = new_function_id();
  std::vector<SourceNode> nodes;  // In an order in which they can run.
  std::vector<NameSlot> inputs, outputs;
  std::vector<Capture> captures;
  std::vector<NameSlot> inline_constants;  // What Constant nodes gave.
  std::vector<TensorInfo> declared_inputs, declared_outputs;

  // One entry a slot.
  std::vector<std::string> names;
  std::vector<Constant> constants;  // For an input, its default.
  std::vector<int32_t> last_read;   // A position in `nodes`; past the end for an output.
  std::vector<Origin> origins;      // Of the constants.
  // Equal small constants share a key, so that they merge. A tuning gives those that are weights
  // their own, for the builders that have stand-ins. Until then it is empty.
  mutable std::vector<Constant> weights;
};

// Reads `source.files[0]`, and fills in all that `source` says about the model. See `TensorReader`
// for `borrowed`.
std::shared_ptr<const Body> parse_model(Source& source, const std::optional<std::string>& path,
                                        const SourceOptions& options,
                                        std::span<const Constant> borrowed);

}  // namespace rabbet::onnx
