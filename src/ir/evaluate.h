// The plain evaluator: slow and simple. It folds constants and is the reference backend.
#pragma once

#include "ir/graph.h"

namespace rabbet {

// Sums are taken in double precision. A result may share memory with an operand. Only HostCall
// needs a host.
std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> operands, Host* host = nullptr);
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs,
                             Host* host = nullptr);

// No less than what evaluating the node allocates at once, its results included.
int64_t evaluation_bytes(const Graph& graph, const Node& node);

// Elements of any type, by row-major position.
Scalar element(const Tensor& tensor, int64_t index);
void set_element(const Tensor& tensor, int64_t index, Scalar value);
std::vector<double> to_reals(const Tensor& tensor);
Dims to_integers(const Tensor& tensor);
Tensor from_reals(DType dtype, Shape shape, std::span<const double> elements);
Tensor from_integers(DType dtype, Shape shape, std::span<const int64_t> elements);
inline Type type_of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }

// Counts a negative index from the end; fails if it is out of range.
int64_t checked_index(int64_t index, int64_t extent);

}  // namespace rabbet
