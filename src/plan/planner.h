// Turns a graph into a plan: stages, their order, and a place for every value.
#pragma once

#include "plan/draft.h"
#include "plan/target.h"

namespace rabbet {

struct PlanOptions {
  std::string backend;  // The target's name, for errors.
  // Maps join their neighbours, and stages run band by band. Otherwise each node is one step.
  bool fuse = true;
  // Values lie inside or over each other. Otherwise only copies see strides that are not dense.
  bool alias = true;

  Dims replaced;  // As Plan has it.

  // Bytes for weights, arena and scratch together; 0 sets no limit.
  int64_t memory_limit = 0;
  // Bytes that count toward the limit but belong to other plans, such as earlier segments.
  int64_t held_bytes = 0;
  // Asks for the least arena plus scratch: the limit "min".
  bool least_memory = false;
};

// The draft's graph keeps the inputs' and outputs' positions and may have more values.
Draft make_draft(Graph graph, const Target& target, const PlanOptions& options = {});

// The fastest plan within the limit. If there is none it fails; or, where the target cannot measure
// or bytes are held, it gives the smallest plan, and the caller checks what that compiles to.
// Safe from many threads.
Plan make_plan(const Draft& draft, const Valuation& valuation, const Target& target,
               const PlanOptions& options = {});

// It becomes a spare when it is dropped.
std::shared_ptr<const Plan> share(Plan plan);

// Fails if `least_bytes` are over the limit, and says that they would do.
void check_limit(const PlanOptions& options, int64_t least_bytes);

// True if the stage only moves elements: its anchor is a Map whose results are its operands.
bool is_copy(const Stage& stage);
// "copy", "bands", or the anchor's primitive.
std::string_view kind_of(const Step& step);
Names names_of(const Step& step);

// For each output, the input whose very memory it may be given, or -1. That is so if it is the
// input with some rows replaced, or if allowed `combined`, or is meant to replace it, and nothing
// reads the input afterwards.
std::vector<int64_t> updated_inputs(const Plan& plan, bool combined = false);

}  // namespace rabbet
