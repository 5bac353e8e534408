// The fixed-point arithmetic of LiteRT's integer kernels, to the last bit.
#pragma once

#include "ir/value_ops.h"

namespace rabbet::tflite {

// x / 2^bits, rounded half away from zero. x is int32 or int64.
Value shifted_down(Value x, int bits);

// Multiplies 32-bit numbers by multiplier / 2^shift, and rounds twice: half up at bit 31, and
// half away from zero at the rest.
class Rescaling {
 public:
  Rescaling(Value multiplier, Value shift);  // Both int64.
  static Rescaling by(Value factors);        // Constant reals.

  Value operator()(Value x) const;  // Gives int64.

 private:
  Value multiplier_, shift_, half_, if_negative_;
};

// By 1 / sqrt(x), for int64 x from 1 to 2^31.
Rescaling by_inverse_root(Value x);

// Tables of int16 in steps of 2^-15. An int16 argument's entry is at kTableMiddle + argument.
constexpr int64_t kTableSize = 1 << 16, kTableMiddle = kTableSize / 2;
constexpr int kMostWholeBits = 6;
// A gate's arguments have so many bits before the point.
constexpr int kGateWholeBits = 3;
Constant sigmoid_table();
// For arguments that have so many bits before the point.
Constant tanh_table(int whole_bits);

}  // namespace rabbet::tflite
