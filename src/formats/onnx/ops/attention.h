// What the standard attention operators and ONNX Runtime's have in common.
#pragma once

#include "formats/onnx/call.h"
#include "ops/attention.h"

namespace rabbet::onnx {

// From the attributes scale and softcap.
Scoring scoring_of(const Call& call);

}  // namespace rabbet::onnx
