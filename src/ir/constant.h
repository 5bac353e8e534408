#pragma once

#include "base/memory.h"
#include "ir/primitives.h"

namespace rabbet {

// A tensor that is known before a run: either bytes, or a recipe over other constants. A large fold
// stays a recipe, so a weight that has been packed once is never computed or held again.
class Constant {
 public:
  Constant() = default;

  // Bytes in a file, at any alignment. Each call gives a new key: make it once, when parsing.
  static Constant stored(Type type, std::shared_ptr<const File> file, const std::byte* data);
  // Bytes that `decode` gives each time they are wanted. Each call gives a new key.
  static Constant decoded(Type type, std::function<Tensor()> decode);
  // Keyed by its content.
  static Constant of(Tensor tensor);
  // The results of `op`, computed at once if they are small.
  static SmallVector<Constant, 1> fold(const Op& op, std::span<const Constant> operands,
                                       std::span<const SharedType> results);

  explicit operator bool() const { return state_ != nullptr; }
  const Type& type() const { return *shared_type(); }
  const SharedType& shared_type() const;
  // Equal keys mean equal tensors, across all lowerings of a model.
  uint64_t key() const;

  // Dense and aligned; in place if it already is.
  Tensor load() const;

  // In place wherever strides allow, so perhaps not aligned.
  struct Strided {
    const std::byte* data;
    Dims strides;
    std::shared_ptr<const void> owner;
  };
  Strided view() const;

  // Lets go of the file pages that it comes from.
  void release() const;

 private:
  struct State;
  explicit Constant(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace rabbet
