// The phases of planning, in the order in which they run.
#pragma once

#include "plan/planner.h"
#include "plan/stage.h"

namespace rabbet {

// Takes the graph's nodes and, with `fuse`, joins Maps to the kernels before or after them.
Stages group(Graph& graph, const Target& target, bool fuse);

// Gives each value a place and each root buffer a size, and adds the copies that this takes.
void place_values(Sketch& sketch, const Target& target, bool alias);

// Reorders the stages if that lowers the peak.
void lower_peak(Sketch& sketch);

// Makes copies part of neighbouring kernels where it can.
void fold_copies(Sketch& sketch, const Target& target);

// Moves a stage that writes an output behind all that read the input which that is to replace.
void delay_updates(Sketch& sketch, const Dims& replaced);

// The rest is done for each set of shapes.

// Sets each buffer's first and last step, and drops those that no step touches.
void set_lifetimes(Plan& plan);

// The bytes that `overwrite_operands` would save at this step.
int64_t overwritten_bytes(const Plan& plan, int64_t step);
// Lets element-wise results take the place of operands that die with them. Needs lifetimes.
void overwrite_operands(Plan& plan);

// Gives steps guests, and lengthens the lifetimes for them. Needs lifetimes.
void run_side_by_side(Plan& plan, const Target& target);

// Chooses bands and kernels within the options' limit, and then packs the arena. Needs lifetimes.
// It follows the `precedent` as far as that serves, and otherwise puts a new one in its place.
Plan fit(Plan plan, const Target& target, const PlanOptions& options,
         std::shared_ptr<const Precedent>& precedent);

}  // namespace rabbet
