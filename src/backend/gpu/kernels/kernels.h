// One skeleton for each primitive that runs on a GPU.
#pragma once

#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {

void write(Writer& k, const Map& op);
void write(Writer& k, const Reduce& op);
void write(Writer& k, const Prefix& op);
void write(Writer& k, const TopK& op);
void write(Writer& k, const MatMul& op);
void write(Writer& k, const Projection& op);
void write(Writer& k, const Conv& op);
void write(Writer& k, const ConvTranspose& op);
void write(Writer& k, const Pool& op);
void write(Writer& k, const Resize& op);
void write(Writer& k, const Gather& op);
void write(Writer& k, const Scatter& op);
void write(Writer& k, const Softmax& op);
void write(Writer& k, const Norm& op);
void write(Writer& k, const Attention& op);
void write(Writer& k, const Sample& op);
void write(Writer& k, const CacheAttention& op);
void write(Writer& k, const CacheStep& op);
void write(Writer& k, const Recurrent& op);
void write(Writer& k, const FilterGradient& op);
void write(Writer& k, const PoolGradient& op);
void write(Writer& k, const AttentionGradient& op);
void write(Writer& k, const BlockGradient& op);

// The kernels that some steps need before their own. These write nothing if there is none.
void write_prelude(Writer& k, const Reduce& op);
void write_prelude(Writer& k, const Conv& op);
void write_prelude(Writer& k, const ConvTranspose& op);
void write_prelude(Writer& k, const CacheStep& op);
void write_prelude(Writer& k, const Recurrent& op);
void write_prelude(Writer& k, const FilterGradient& op);
void write_prelude(Writer& k, const PoolGradient& op);
void write_prelude(Writer& k, const AttentionGradient& op);

// For argmax and argmin, which find a position and not a value.
void write_arg_reduce(Writer& k, const Reduce& op);
// For a CacheStep of one token in each sequence.
void write_next_token(Writer& k, const CacheStep& op);

// Gives each Recurrent whose vectors would crowd local memory a result to keep them in.
void add_recurrent_room(Graph& graph, const DeviceLimits& limits);

bool has_kernel(const Op& op);
// False for the attention that has to be decomposed on this device.
bool suits_kernel(const Graph& graph, const Node& node, const DeviceLimits& limits, bool half);
bool suits_attention_gradient(const Graph& graph, const Node& node, const DeviceLimits& limits);
// What has to run before a step's own kernel. For most steps it has no groups.
WrittenKernel write_prelude(const Plan& plan, size_t step, const WriterOptions& options,
                            History& history);
// Has no groups if the step has no results to write.
WrittenKernel write_kernel(const Plan& plan, size_t step, const WriterOptions& options,
                           History& history);

}  // namespace rabbet::gpu
