// A decoder as the trainer sees it.
#pragma once

#include "formats/decoder/decoder.h"
#include "formats/tuning.h"

namespace rabbet::decoder {

std::unique_ptr<Tuning> tuning_of(const Decoder& decoder);

}  // namespace rabbet::decoder
