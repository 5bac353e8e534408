// Which channels can be scaled, and which only together. If a product's row is divided by some
// factor and the columns that meet its results are multiplied by it, nothing changes, as long as
// all that lies between commutes with the factor. Each element is labelled with its factor.
#pragma once

#include "tune/network/regions.h"

namespace rabbet::tune {

class Labels {
 public:
  Labels(const Survey& survey, const Regions& regions, std::span<const Weights> layers);

  int64_t size() const { return sets_.size(); }
  // Of an origin, a product's x, or a tensor that is also read as floats: the one axis that its
  // labels vary along, and a label for each index. Without an axis there is one label.
  std::optional<int64_t> axis(TensorId id) const;
  Dims of(TensorId id) const;
  // Its factor must be 1.
  bool is_pinned(int64_t label) const { return is_pinned_[sets_.find(label)]; }
  void pin(TensorId id) { pin(labels_.at(id)); }

  // Tensors that were clamped from above, and the bound. A channel may be scaled as long as
  // it then stays below that; a bound of 0 stands for a clamp that never does.
  std::vector<std::pair<TensorId, double>> ceilings;

 private:
  // int64 with the rank of the tensor that it labels, to which it broadcasts.
  using Field = Tensor;

  Field fresh(const Shape& shape, int64_t axis);
  int64_t join(int64_t a, int64_t b);
  void pin(const Field& field);
  Field joined(const Field& a, const Field& b);
  Field collapsed(const Field& field, const Dims& axes);
  void follow(const Lowered& lowered, bool may_clamp);
  Field through_map(const Graph& graph, const Node& node, std::span<const Field> fields);
  Field through_move(const Graph& graph, const Node& node, std::span<const Field> fields);
  void make_vector(TensorId id);

  DisjointSets sets_;
  std::vector<bool> is_pinned_;
  std::map<TensorId, Field> labels_;
};

}  // namespace rabbet::tune
