#include "passes/catalog.h"

namespace rabbet {

Graph optimize(Graph graph, const PassOptions& options) {
  graph = widen(std::move(graph));
  graph = decompose_steps(std::move(graph), options);
  graph = apply_rules(std::move(graph),
                      {find_norm, find_attention, find_lookup, permute_indices, scale_channels});
  graph = cancel_permutations(std::move(graph));
  graph = form_integers(std::move(graph), options);
  graph = form_blocks(std::move(graph), options);
  if (!options.has_narrow_upsampling) graph = apply_rules(std::move(graph), {narrow_upsampling});
  graph = apply_rules(std::move(graph),
                      {fold_pad, global_pool, idle_reduction, convolve_fewer_pixels, fold_affine});
  graph = merge_siblings(std::move(graph));
  graph = decompose_composites(std::move(graph), options);
  return fuse_maps(graph, options);
}

Graph tidy(Graph graph) {
  const PassOptions options{.keeps = [](const Graph&, const Node&) { return true; }};
  graph = widen(std::move(graph));
  graph = decompose_steps(std::move(graph), {});
  graph = apply_rules(std::move(graph), {find_norm, find_attention, find_lookup, scale_channels});
  graph = cancel_permutations(std::move(graph));
  graph = form_blocks(std::move(graph), options);
  graph = apply_rules(std::move(graph), {fold_pad, global_pool, idle_reduction, scale_filters});
  graph = merge_siblings(std::move(graph));
  // Fusing recovers the functions that exporters write out.
  return narrow_rows(split_maps(fuse_maps(graph, options)));
}

}  // namespace rabbet
