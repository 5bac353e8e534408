// A decoder as the trainer sees it.
#pragma once

#include "formats/decoder/decoder.h"
#include "formats/tuning.h"

namespace rabbet::decoder {

std::unique_ptr<Tuning> tuning_of(const Decoder& decoder);

// A file may hold two copies of the matrix that its embedding and its head share. Only training
// tells those from one, so only it pays for comparing them.
Decoder with_twins_tied(Decoder decoder);

}  // namespace rabbet::decoder
