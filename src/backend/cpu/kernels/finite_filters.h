// Sliding windows skip their padding, and the phases of a ConvTranspose multiply the edges' zeros.
// Either is right only for finite filters, which those of a run need not be.
#pragma once

#include "backend/cpu/kernel.h"

namespace rabbet::cpu {

// `kernel`, which has no early tasks. A run whose filters are not finite takes the plain evaluator.
std::unique_ptr<Kernel> for_finite_filters(const Site& site, std::unique_ptr<Kernel> kernel);

}  // namespace rabbet::cpu
