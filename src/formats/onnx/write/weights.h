// The constants of an edition, as initializers and the nodes that give their reals.
#pragma once

#include "formats/onnx/write/protos.h"
#include "formats/writer.h"

namespace rabbet::onnx {

// The first opsets in which DequantizeLinear exists, takes an axis, and takes 4 or 16 bits or
// blocks.
constexpr int64_t kOpsetOfCodes = 10, kOpsetOfAxes = 13, kOpsetOfBlocks = 21;

// Initializers go in the main graph, where all others see them. Nodes go in the reader's graph.
class WeightEmitter {
 public:
  using Weights = Edition::Tensor;

  explicit WeightEmitter(ModelProto& model) : model_(model) {}

  // Gives float32, or the stored type of one without scales.
  // A zero point of 0 is left out, unless it `states_zeros`.
  Name reals(GraphProto& graph, const Weights& weights, bool states_zeros = false);
  // The same for the bias of a product of `weights` with an activation that has the code `input`.
  Name bias(GraphProto& graph, const Weights& bias, const Weights& input, const Weights& weights);
  // A float bias in whole steps of such a product's sums, or null if it cannot be.
  const Weights* in_steps(const Weights& bias, const Weights& input, const Weights& weights);

  // Whether it is a matrix whose blocks ONNX Runtime's own operators can read along `axis`.
  static bool has_blocks_along(const Weights& weights, int64_t axis);
  // Turns a product into a MatMulNBits of `input`.
  void multiply_by_blocks(GraphProto& graph, NodeProto& node, Name input, const Weights& weights);

  // Whether a Gather can pick its rows before they are decoded.
  static bool has_coded_rows(const Weights& table);
  // Appends such a Gather, whose result becomes float32.
  void look_up(GraphProto& graph, NodeProto gather, const Weights& table);

  int64_t opset = 0;  // That its nodes need.

 private:
  enum class Part : uint8_t { codes, scales, packed_codes, packed_scales };
  struct Stored {
    Name name;
    Shape shape;
    bool is_transposed = false;  // The initializer is the transpose of it.
  };

  Stored store(const Weights& weights, Part part, const Shape& shape);
  // It is stored once, whatever shapes it is asked for in.
  Name stored(GraphProto& graph, const Weights& weights, Part part, const Shape& shape);
  Name dequantized(GraphProto& graph, const Weights& weights, Name scales,
                   bool states_zeros = false);
  void make_vendors(NodeProto& node, Bytes type, int64_t block);

  ModelProto& model_;
  std::map<std::pair<const Weights*, Part>, Stored> stored_;
  std::deque<Weights> biases_;
};

}  // namespace rabbet::onnx
