#pragma once

#include "backend/cpu/parts/scalars.h"
#include "backend/cpu/simd/loops.h"

namespace rabbet::cpu {

inline Opcode opcode_of(Fold fold) {
  if (fold == Fold::sum) return Opcode::add;
  if (fold == Fold::product) return Opcode::mul;
  return fold == Fold::max ? Opcode::max : Opcode::min;
}

// y = a folded with b; on vectors where a loop exists and the row is long enough to pay for it.
class RowFold {
 public:
  RowFold(Fold fold, DType dtype, int64_t n) : fold_(fold), n_(n) {
    if (n >= (dtype == DType::f32 ? kLeastFloats : kLeastOthers))
      loop_ = loops().find(opcode_of(fold), dtype, dtype);
  }

  bool has_vectors() const { return loop_ != nullptr; }

  template <class T>
  void operator()(T* y, T* a, T* b) const {
    if (loop_ != nullptr) {
      const auto block = [](T* row) {
        return Block{reinterpret_cast<std::byte*>(row), 0, sizeof(T)};
      };
      const Block blocks[] = {block(y), block(a), block(b)};
      return loop_(blocks, 1, n_);
    }
    with_fold(fold_, [=, n = n_](auto fold) {
      for (int64_t i = 0; i < n; ++i) y[i] = folded(fold(), a[i], b[i]);
    });
  }

 private:
  static constexpr int64_t kLeastFloats = 16, kLeastOthers = 32;

  Fold fold_;
  int64_t n_;
  Loop loop_ = nullptr;
};

}  // namespace rabbet::cpu
