#pragma once

#include <cstdio>

#include <rabbet/tensor.hpp>

namespace rabbet::tune {

// Lists of tensors in a file that has no name, so that they take no memory.
class Spool {
 public:
  explicit Spool(const std::string& folder);

  // Gives the place to read them from.
  int64_t add(std::span<const Tensor> tensors);
  std::vector<Tensor> at(int64_t place) const;

 private:
  void put(const void* data, size_t bytes);
  void put(int64_t number) { put(&number, sizeof number); }
  void put(const Tensor& tensor);
  void put(std::span<const Tensor> tensors);
  void take(void* data, size_t bytes) const;
  int64_t take_number() const;
  Tensor take_tensor() const;
  std::vector<Tensor> take_tensors() const;

  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
};

}  // namespace rabbet::tune
