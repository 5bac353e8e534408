#include "runtime/runner.h"

#include "base/watch.h"

namespace rabbet {
namespace {

std::vector<const Tensor*> addresses(std::span<const Tensor> tensors) {
  std::vector<const Tensor*> result;
  result.reserve(tensors.size());
  for (const Tensor& tensor : tensors) result.push_back(&tensor);
  return result;
}

}  // namespace

std::vector<Tensor> Runner::run(const Function& function, std::span<const Tensor> inputs) {
  check_watch();
  if (depth_ == inner_.size()) inner_.emplace_back(compiler_, cache_, *this);
  Frame& frame = inner_[depth_++];
  const std::unique_ptr<size_t, void (*)(size_t*)> leave(&depth_, [](size_t* depth) { --*depth; });

  std::vector<Tensor> results;
  for (const Type& type : frame.start(function, addresses(inputs))) {
    results.emplace_back(type.dtype, type.shape);
  }
  frame.finish(addresses(results));
  return results;
}

// SplitMix64.
uint64_t Runner::random() {
  uint64_t bits = random_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace rabbet
