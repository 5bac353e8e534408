#pragma once

#include "backend/registry.h"

namespace rabbet {

// Runs no pass, and every step on the plain evaluator.
extern const BackendKind kReferenceBackend;

// Runs a stage of whole tensors on the plain evaluator, for any backend on the host. `address`
// gives the first element of a value that is not virtual; constants are dense.
void evaluate(const Plan& plan, const Stage& stage, Host& host,
              const std::function<std::byte*(ValueId)>& address);
// No less than what that allocates.
int64_t evaluation_bytes(const Plan& plan, const Stage& stage);

}  // namespace rabbet
