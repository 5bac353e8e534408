// The encoder's formula.
#pragma once

#include "formats/encoder/network.h"

namespace rabbet::encoder {

// Takes ids, a mask and perhaps token types, each int64[B,S]. Gives the last layer's [B,S,width],
// or with a head [B,labels].
Value lower_network(const Network& network, std::span<const Value> operands, const Watcher& watch);

}  // namespace rabbet::encoder
