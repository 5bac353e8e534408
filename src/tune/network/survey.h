#pragma once

#include <cmath>

#include "formats/writer.h"
#include "tune/workshop.h"

namespace rabbet::tune {

// What a node ends by clamping its result to.
struct Bounds {
  double low = -HUGE_VAL, high = HUGE_VAL;
  bool is_all = false;  // It does nothing else.
};

// One node as a graph of primitives, at the shapes of one sample.
struct Lowered {
  Bounds bounds() const;

  Graph graph;
  Dims inputs, outputs;  // The tensors that are the graph's.
};

// What the nodes of a listing mean, whatever its format.
class Survey {
 public:
  // Fills in the listing's constants and, if there is a sample, its types.
  Survey(const Workshop& workshop, const Source& source, Writer& writer,
         const std::optional<std::vector<Tensor>>& sample);

  const Writer& writer() const { return writer_; }
  const std::vector<Listing::Node>& nodes() const { return writer_.listing.nodes; }
  const std::vector<Listing::Tensor>& tensors() const { return writer_.listing.tensors; }
  // Of a tensor that was seen.
  const Type& type(TensorId id) const;

  // A float tensor that depends on the inputs' elements.
  bool is_activation(TensorId id) const;
  Dims activations(int64_t node) const;
  // All that the node gives are constants.
  bool is_folded(int64_t node) const { return is_folded_[node]; }
  // A constant that the file holds in 16 bits.
  bool is_half(TensorId id) const { return is_half_[id]; }
  // The node of the main graph that alone reads a tensor.
  std::optional<int64_t> only_reader(TensorId id) const;

  // Empty unless the node is pure, and lowers without a run. `stand_in` takes its activations'
  // place.
  std::optional<Lowered> lower(int64_t node, const Constant& stand_in = {}) const;

 private:
  void fold(int64_t node);

  Writer& writer_;
  std::vector<Constant> known_;  // For each tensor: a constant, or what the sample's shapes give.
  std::vector<bool> is_folded_, is_half_;
  std::vector<Dims> readers_;
};

}  // namespace rabbet::tune
