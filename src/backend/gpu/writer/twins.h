// Steps are twins if they differ only in which values they read and write, as a model's layers do.
// Their kernel is written once.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

// For each step the first of its twins, which may be itself.
std::vector<size_t> first_twins(const Plan& plan);
// Turns the parameters of a kernel of the step `from` into those of its twin.
void adapt_to_twin(std::span<Parameter> parameters, const Plan& plan, size_t from, size_t twin,
                   DType halves);

}  // namespace rabbet::gpu
