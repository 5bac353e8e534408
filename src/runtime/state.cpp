#include "runtime/state.h"

#include "backend/memory_space.h"
#include "base/error.h"

namespace rabbet {

State::State(const Source& source, Backend& home)
    : fresh_(source.state), home_(&home), now_(fresh_.size()), next_(fresh_.size()) {
  reset();
  for (size_t i = 0; i < size(); ++i) next(i, fresh_[i].type());
}

void State::reset(size_t first, size_t count) {
  if (first > size() || count > size() - first) {
    fail(Error::Kind::argument, "cannot clear {} tensors from number {} on: the state has {}",
         count, first, size());
  }
  for (size_t i = first; i < first + count; ++i) {
    copy_tensor(fresh_[i].load(), next(i, fresh_[i].type()));
  }
  for (size_t i = first; i < first + count; ++i) std::swap(now_[i], next_[i]);
}

}  // namespace rabbet
