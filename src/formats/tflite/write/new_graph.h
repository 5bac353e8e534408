// A subgraph as it is written: an edition's steps become operators.
#pragma once

#include "formats/tflite/write/new_tensors.h"

namespace rabbet::tflite {

class NewGraph {
 public:
  NewGraph(NewModel& model, size_t index, std::span<const Edition::Step* const> steps);

  // One that enters by this subgraph.
  Field signature(const FlatTable& table);
  Field finish();

 private:
  void add_conversion(TensorId from, TensorId to);
  void add_node(const Edition::Step& step);
  void add_integer_node(const Edition::Step& step, DType activations);
  void add_lookup(const Edition::Step& step, const Edition::Tensor& table);
  void add_scaled_gather(const Edition::Step& step, const Edition::Tensor& table);
  int64_t dequantized(TensorId weights);
  void add_dequantize(const Edition::Tensor& from, int64_t input, int64_t output);

  // Operands and results are positions in the subgraph.
  void add_builtin(int code, int version, const Dims& inputs, int64_t output);
  void add_copy(int64_t node, int version, const Dims& inputs, const Dims& outputs,
                bool has_integers = false);
  void add(Fields fields, uint32_t code, const Dims& inputs, const Dims& outputs);
  Field copied_options(const Original::Node& node, int tag_slot, bool has_integers);

  Dims positions(Dims tensors);
  // From positions in the original subgraph.
  Field moved(const Dims& tensors);
  DType dtype_of(TensorId tensor) const;

  NewModel& model_;
  const Original& original_;
  size_t index_;
  NewTensors tensors_;
  std::vector<Field> nodes_;
  std::map<int64_t, int64_t> dequantized_;  // Positions, by the weights' id.
};

}  // namespace rabbet::tflite
