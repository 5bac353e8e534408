// The tensors of a subgraph as it is written. Each is added when it is first used.
#pragma once

#include <set>

#include "formats/tflite/write/new_model.h"

namespace rabbet::tflite {

class NewTensors {
 public:
  // `steps` are those of the subgraph.
  NewTensors(NewModel& model, size_t graph, std::span<const Edition::Step* const> steps);

  // These give positions in the subgraph; -1 stays.
  int64_t position(TensorId tensor);
  // Always a new one. Without data it has `shape`, or if that is null the shape of `like`.
  int64_t add(const Edition::Tensor& tensor, const Shape* shape = nullptr);
  // A constant of the scales of `weights`.
  int64_t add_scales(const Edition::Tensor& weights, DType dtype, const Shape& shape);

  Field finish() { return model_.out.tables(tables_); }

 private:
  int64_t add_copy(TensorId tensor);
  int64_t add(const Fields& fields);
  Field fresh_name(const Edition::Tensor& tensor);
  Field quantization(const Edition::Tensor& tensor);
  Field copied_sparsity(const FlatTable& table);
  uint32_t buffer_of(const Tensor& data, DType dtype);

  NewModel& model_;
  std::vector<Field> tables_;
  std::map<int64_t, int64_t> positions_;  // By id.
  std::set<std::string> names_;
  std::set<TensorId> written_;  // Listed ones that some step gives.
};

}  // namespace rabbet::tflite
