// One signature of a source, as the caller sees it: named inputs and outputs, which tensors are
// checked against.
#pragma once

#include <rabbet/rabbet.hpp>

#include "formats/source.h"

namespace rabbet {

// Takes inputs, optional inputs and state; gives outputs, extra outputs and the next state.
class SignatureFunction : public Function {
 public:
  // Fails if any operator cannot run, and names them all.
  SignatureFunction(std::shared_ptr<const Source> source,
                    const std::vector<std::string>& extra_outputs, const Limits& limits = {});

  std::vector<Value> lower(Builder& builder, std::span<const Value> operands) const override;

  // If a run failed on inputs that give one axis name two extents, throws an error that says so.
  void blame_named_axes(std::span<const Tensor> inputs, const Error& failure) const;
  uint64_t varying_axes(size_t input) const override {
    return input < varying_.size() ? varying_[input] : 0;
  }
  void check(std::span<const Tensor* const> inputs) const override;
  std::span<const Stretches::value_type> stretches() const override;

  // From now on, each axis of an input takes any extent.
  void free_inputs();

  const Source& source() const { return *source_; }
  const std::shared_ptr<const Source>& shared_source() const { return source_; }
  // The optional ones included.
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }

  const Limits& limits() const { return limits_; }
  // How many of the inputs, and of the outputs, are containers.
  size_t input_containers() const { return input_containers_; }
  size_t output_containers() const { return output_containers_; }

  // From names to positions.
  std::vector<Tensor> order_inputs(const Tensors& tensors) const;
  std::vector<Tensor> order_outputs(const Tensors& tensors) const;
  // As Model::fill_inputs.
  std::vector<Tensor> fill_inputs(const Tensors& tensors, const Shapes& shapes) const;

 private:
  std::optional<size_t> find(const std::string& name, bool input) const;
  size_t position(const std::string& name, bool input) const;

  std::shared_ptr<const Source> source_;
  std::vector<TensorInfo> inputs_, outputs_;
  std::vector<uint64_t> varying_;  // One an input.
  Limits limits_;
  size_t input_containers_, output_containers_;
};

// "float32[batch,3,?,?]"
std::string text(const TensorInfo& info);
// The same for a tensor of any kind.
std::string described(const Tensor& tensor);
// "'a', 'b'"
std::string names_of(std::span<const TensorInfo> tensors);
// Whether a tensor that is declared so may have the shape.
bool admits(const TensorInfo& info, const Shape& shape);

}  // namespace rabbet
