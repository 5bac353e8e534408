#pragma once

#include "base/memory.h"
#include "ir/primitives.h"

namespace rabbet {

class File;

// A tensor that is known before a run: either bytes, or a recipe over other constants. A large fold
// stays a recipe, so a weight that has been packed once is never computed or held again.
class Constant {
 public:
  Constant() = default;

  // Bytes in a file, at any alignment. Each call gives a new key: make it once, when parsing.
  static Constant stored(Type type, std::shared_ptr<const File> file, const std::byte* data);
  // Bytes that `decode` gives each time they are wanted. Each call gives a new key.
  static Constant decoded(Type type, std::function<Tensor()> decode);
  // The same for the values of the blocks in `bytes`, which give it its key. See `from_blocks`.
  static Constant decoded(Type type, std::function<Tensor()> decode, const BlockFormat& format,
                          Constant bytes);
  // Keyed by its content.
  static Constant of(Tensor tensor);
  // The results of `op`, computed at once if they are small.
  static SmallVector<Constant, 1> fold(const Op& op, std::span<const Constant> operands,
                                       std::span<const SharedType> results);
  // The one result of `op`, of this shape and of the first operand's type, or else of `dtype`.
  static Constant fold(const Op& op, std::span<const Constant> operands, Shape shape,
                       std::optional<DType> dtype = {});
  Constant viewed(const View& view) const { return fold(view, {this, 1}, view.shape); }

  explicit operator bool() const { return state_ != nullptr; }
  const Type& type() const { return *shared_type(); }
  const SharedType& shared_type() const;
  // Equal keys mean equal tensors, across all lowerings of a model.
  uint64_t key() const;
  // Brings what `type` and `key` read into the cache.
  void prefetch() const;
  // Null unless it is a recipe.
  const Op* op() const;
  std::span<const Constant> operands() const;
  // Null and empty unless it is decoded from blocks.
  const BlockFormat* block_format() const;
  const Constant& block_bytes() const;

  // For float32: true if neither it nor what it is a view of holds NaN or an infinity. A constant
  // that was parsed is read for this only once.
  bool is_finite() const;

  // Dense and aligned; in place if it already is.
  Tensor load() const;

  // In place wherever strides allow, so perhaps not aligned.
  struct Strided {
    const std::byte* data;
    Dims strides;
    std::shared_ptr<const void> owner;
  };
  Strided view() const;

  // Its elements' addresses in a file, of which nothing need have been fetched.
  struct Stored {
    std::shared_ptr<const File> file;
    const std::byte* data;
    Dims strides;
    std::span<const std::byte> range;  // From the lowest to the highest.
  };
  // Empty if it must be computed.
  std::optional<Stored> find() const;

 private:
  struct State;
  explicit Constant(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace rabbet
