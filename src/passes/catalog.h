// All passes and rules, each in the file of its name. passes.cpp puts them in order.
#pragma once

#include "passes/rewriter.h"

namespace rabbet {

// Computes float16 and bfloat16 in float32.
Graph widen(Graph graph);
// Puts off transposes and reshapes until they cancel or a primitive needs them.
Graph cancel_permutations(Graph graph);
// Turns what lies between a Dequantize and a Quantize into work on integers.
Graph form_integers(Graph graph, const PassOptions& options);
// Makes products and lookups read quantized weights as they are packed.
Graph form_blocks(Graph graph, const PassOptions& options);
// Makes one MatMul or BlockMatMul of those that project the same value.
Graph merge_siblings(Graph graph);
// Computes only the rows that a slice takes, as far back as the work goes by rows. Each Map must be
// one operation.
Graph narrow_rows(const Graph& graph);
// Spells out the composites and integer forms that the backend does not keep. A TopK of one
// element becomes a search.
Graph decompose_composites(Graph graph, const PassOptions& options);
// The same for CacheStep alone. It comes early, since its parts fuse with what lies around them.
Graph decompose_steps(Graph graph, const PassOptions& options);
// Splices Maps into as few as is good for the kernels around them.
Graph fuse_maps(const Graph& graph, const PassOptions& options);
// The reverse: each Map becomes one operation.
Graph split_maps(const Graph& graph);
// Drops identities and recovers the functions that exporters write out.
Program simplify_program(const Program& program);

// A layer norm or RMS norm that is written out becomes a Norm.
Value find_norm(Rewriter& rewriter, const Node& node);
// MatMul, scale, mask, Softmax and MatMul become an Attention.
Value find_attention(Rewriter& rewriter, const Node& node);
// A product of one-hot rows with a table becomes a Gather.
Value find_lookup(Rewriter& rewriter, const Node& node);
// The transpose of a Gather of single elements becomes a Gather by transposed indices.
Value permute_indices(Rewriter& rewriter, const Node& node);
// A pointwise Conv that keeps each channel to itself is a product with its weights.
Value scale_channels(Rewriter& rewriter, const Node& node);
// A zero Pad becomes the padding of a Conv or of an average Pool.
Value fold_pad(Rewriter& rewriter, const Node& node);
// A Pool over the whole image becomes a Reduce.
Value global_pool(Rewriter& rewriter, const Node& node);
// A Reduce over axes of one element is its operand, or position 0.
Value idle_reduction(Rewriter& rewriter, const Node& node);
// A ConvTranspose to a few channels, whose windows tile the result, becomes a pointwise Conv to all
// its taps at once, and a shuffle.
Value narrow_upsampling(Rewriter& rewriter, const Node& node);
// A pointwise Conv moves behind an average Pool, or ahead of a Resize that enlarges.
Value convolve_fewer_pixels(Rewriter& rewriter, const Node& node);
// A scale after a Conv goes into its filters, if those are no constant and smaller than the result.
Value scale_filters(Rewriter& rewriter, const Node& node);
// A chain of sums and products with constants becomes x * scale + shift.
Value fold_affine(Rewriter& rewriter, const Node& node);

}  // namespace rabbet
