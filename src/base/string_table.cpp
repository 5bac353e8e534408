#include "base/string_table.h"

#include "base/error.h"
#include "base/watch.h"

namespace rabbet {
namespace {

// What a string takes beside its characters, and the steps in which a memory limit is told.
constexpr int64_t kStringEntryBytes = 96, kChargeStep = 16 << 10;

}  // namespace

StringTable::StringTable(const StringTable& base, int64_t most_bytes)
    : base_(&base), first_(static_cast<Handle>(base.texts_.size())), most_bytes_(most_bytes) {}

StringTable::Handle StringTable::intern(std::string_view text) {
  for (const StringTable* table = this; table != nullptr; table = table->base_) {
    if (const auto found = table->handles_.find(text); found != table->handles_.end())
      return found->second;
  }
  bytes_ += kStringEntryBytes + std::ssize(text);
  const size_t handle = first_ + texts_.size();
  if (bytes_ > most_bytes_ || handle > std::numeric_limits<int32_t>::max()) {
    fail(Error::Kind::limit, "the strings of one run take {} bytes, past the limit tensor_bytes={}",
         bytes_, most_bytes_);
  }
  if (base_ != nullptr && bytes_ > charged_) {
    charges_.push_back(charge(bytes_ + kChargeStep - charged_));
    charged_ = bytes_ + kChargeStep;
  }
  handles_.emplace(texts_.emplace_back(text), handle);
  return static_cast<Handle>(handle);
}

std::string_view StringTable::operator[](Handle handle) const {
  if (handle < first_) return (*base_)[handle];
  if (handle - first_ >= texts_.size()) fail("a number stands where a string is expected");
  return texts_[handle - first_];
}

Tensor StringTable::intern(const Tensor& strings) {
  Tensor handles(kInterned, strings.shape());
  auto* next = static_cast<Handle*>(handles.data());
  Pace pace;
  for (const std::string& text : strings.as<const std::string>()) {
    pace(std::ssize(text));
    *next++ = intern(text);
  }
  return handles;
}

void StringTable::spell(const Tensor& handles, const Tensor& strings) const {
  // One long string may stand in many places.
  int64_t bytes = 0;
  for (const Handle handle : handles.as<const Handle>()) bytes += std::ssize((*this)[handle]);
  if (bytes > most_bytes_) {
    fail(Error::Kind::limit, "a tensor of strings takes {} bytes, past the limit tensor_bytes={}",
         bytes, most_bytes_);
  }
  auto* next = static_cast<std::string*>(strings.data());
  for (const Handle handle : handles.as<const Handle>()) *next++ = (*this)[handle];
}

Tensor StringTable::spelled(const Tensor& tensor) const {
  if (!tensor || tensor.dtype() != kInterned) return tensor;
  Tensor strings(DType::string, tensor.shape());
  spell(tensor, strings);
  return strings;
}

}  // namespace rabbet
