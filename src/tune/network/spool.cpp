#include "tune/network/spool.h"

#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace rabbet::tune {
namespace {

constexpr int64_t kAbsent = -1;  // In place of a kind.

void check_spooled(bool succeeded) {
  if (!succeeded)
    fail(Error::Kind::file, "cannot keep the data beside the target: {}", std::strerror(errno));
}

}  // namespace

Spool::Spool(const std::string& folder) {
  const std::string path = folder + "/spool";
  file_.reset(std::fopen(path.c_str(), "w+bxe"));
  check_spooled(file_ && std::remove(path.c_str()) == 0);
}

int64_t Spool::add(std::span<const Tensor> tensors) {
  check_spooled(std::fseek(file_.get(), 0, SEEK_END) == 0);
  const int64_t place = std::ftell(file_.get());
  put(tensors);
  return place;
}

std::vector<Tensor> Spool::at(int64_t place) const {
  check_spooled(std::fseek(file_.get(), place, SEEK_SET) == 0);
  return take_tensors();
}

void Spool::put(const void* data, size_t bytes) {
  check_spooled(bytes == 0 || std::fwrite(data, bytes, 1, file_.get()) == 1);
}

void Spool::put(std::span<const Tensor> tensors) {
  put(std::ssize(tensors));
  for (const Tensor& tensor : tensors) put(tensor);
}

void Spool::put(const Tensor& tensor) {
  if (!tensor) return put(kAbsent);
  put(static_cast<int64_t>(tensor.kind()));
  put(static_cast<int64_t>(tensor.dtype()));
  if (tensor.kind() != Tensor::Kind::array) return put(tensor.items());
  put(std::ssize(tensor.shape()));
  for (const int64_t extent : tensor.shape()) put(extent);
  if (tensor.holds_numbers()) return put(tensor.data(), tensor.bytes());
  for (const std::string& text : tensor.as<std::string>()) {
    put(std::ssize(text));
    put(text.data(), text.size());
  }
}

void Spool::take(void* data, size_t bytes) const {
  check_spooled(bytes == 0 || std::fread(data, bytes, 1, file_.get()) == 1);
}

int64_t Spool::take_number() const {
  int64_t number = 0;
  take(&number, sizeof number);
  return number;
}

std::vector<Tensor> Spool::take_tensors() const {
  std::vector<Tensor> tensors(take_number());
  for (Tensor& tensor : tensors) tensor = take_tensor();
  return tensors;
}

Tensor Spool::take_tensor() const {
  const int64_t first = take_number();
  if (first == kAbsent) return {};
  const auto kind = static_cast<Tensor::Kind>(first);
  const auto dtype = static_cast<DType>(take_number());
  if (kind == Tensor::Kind::sequence) return Tensor::sequence(dtype, take_tensors());
  if (kind != Tensor::Kind::array) {
    const std::vector<Tensor> items = take_tensors();
    return Tensor::map(items[0], items[1]);
  }
  Shape shape(take_number());
  for (int64_t& extent : shape) extent = take_number();
  Tensor tensor(dtype, shape);
  if (tensor.holds_numbers()) {
    take(tensor.data(), tensor.bytes());
    return tensor;
  }
  for (std::string& text : tensor.as<std::string>()) {
    text.resize(take_number());
    take(text.data(), text.size());
  }
  return tensor;
}

}  // namespace rabbet::tune
