#pragma once

#include "formats/decoder/language_source.h"

namespace rabbet::decoder {

// The wanted rows of logits[B,S,vocabulary], as [R,vocabulary]. They are chosen before the last
// product where that can be found, so that it is not worked out for the other tokens.
Value chosen_rows(Value logits, const Feed& feed);

}  // namespace rabbet::decoder
