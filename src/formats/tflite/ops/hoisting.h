// A recurrent layer's body multiplies x[i] by weights. Done for all of x before the loop, that is
// one product, which reads the weights once.
#pragma once

#include "formats/tflite/call.h"
#include "formats/tflite/tensor_uses.h"

namespace rabbet::tflite {

struct HoistedProduct {
  const NodeDef* node;
  Value rows;  // The body gathers from these, in place of x.
};

// `tensor` is an input of `body` that it passes on, and `x` is its value. Gives nothing unless all
// that the body does with it is a GATHER, and then a FULLY_CONNECTED with constant weights.
std::optional<HoistedProduct> hoist_product(Walker& walker, const SubgraphDef& body,
                                            std::span<const TensorUse> uses, int64_t tensor,
                                            Value x);

}  // namespace rabbet::tflite
