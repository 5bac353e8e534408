// Between the caller's tensors, wherever they lie, and those that a frame may read and write.
#pragma once

#include "compile/segment.h"
#include "runtime/objects.h"
#include "runtime/signature.h"
#include "runtime/state.h"

namespace rabbet {

// Its memory stays from run to run.
class Binding {
 public:
  // The signature's operands: the inputs, aligned, then the state and the second halves.
  std::span<const Tensor* const> operands(const SignatureFunction& signature,
                                          std::span<const Tensor> inputs, const State& state);
  // Where its results of these `types` go. None overlaps another, or an operand but for the one
  // that `Segment::updated` names.
  std::span<const Tensor* const> results(std::span<const Type> types, std::span<const Slot> updated,
                                         std::span<const Tensor> outputs, State& state);

  // After a run that has succeeded: the caller gets the results that did not go straight there.
  void commit(std::span<Tensor> outputs);
  // After any run.
  void release() noexcept;

  // Those of the run that `operands` began.
  StringTable& strings();

 private:
  // The addresses of a tensor on the host, or the identity of one on a device.
  struct Occupied {
    explicit Occupied(const Tensor& tensor);

    const void* space;
    uint64_t first, end;
  };

  // False if something else of the run lies there, other than the input that it updates.
  bool take(Occupied output, Slot updated);

  const Tensor* bind_input(size_t i, const Tensor& input);
  const Tensor* bind_output(size_t i, const Tensor& output, const Type& type, Slot updated);

  const SignatureFunction* signature_ = nullptr;
  std::optional<StringTable> strings_;  // Made when first wanted.
  std::vector<Halves> objects_;         // For each input, if any is more than an array of numbers.
  std::vector<Occupied> taken_;         // By the operands, and then by the results so far.
  std::vector<const Tensor*> operands_, results_;
  // Stand-ins for tensors that are not aligned, or that overlap others.
  std::vector<TensorStore> input_copies_, output_copies_;
  std::vector<Tensor> made_;  // New outputs and their second halves, until the run has succeeded.
};

}  // namespace rabbet
