#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet::cpu {

// What turns nearly right floats into the right ones, in about two bits each. A weight that was
// multiplied by a scale and is divided by it again is seldom more than one step off.
class Corrections {
 public:
  // Both tensors are float32, and of one size.
  Corrections(const Tensor& near, const Tensor& exact);
  void apply(const Tensor& near) const;

 private:
  std::vector<uint8_t> codes_;
  std::vector<uint32_t> far_;  // The bits of those that are further off, in order.
};

}  // namespace rabbet::cpu
