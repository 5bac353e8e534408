// The tensors that a stateful model carries from one run to the next.
#pragma once

#include "formats/source.h"
#include "runtime/tensor_store.h"

namespace rabbet {

// A run reads the present tensors and writes the next ones, and only then do the two change places,
// so a run that fails changes nothing.
class State {
 public:
  State() = default;
  // It starts from the source's, in the memory of `home`.
  State(const Source& source, Backend& home);

  size_t size() const { return now_.size(); }
  const Tensor& now(size_t i) const { return now_[i].tensor; }
  const Tensor& next(size_t i, const Type& type) { return next_[i].fit(type, *home_); }
  void commit() noexcept { now_.swap(next_); }

  void reset() { reset(0, size()); }
  void reset(size_t first, size_t count);

 private:
  std::vector<Constant> fresh_;
  Backend* home_ = nullptr;
  std::vector<TensorStore> now_, next_;
};

}  // namespace rabbet
