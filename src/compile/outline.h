// A segment as lowering leaves it, for all the shapes that pass its guards.
#pragma once

#include <atomic>
#include <unordered_map>

#include "ir/host.h"
#include "plan/draft.h"

namespace rabbet {

// A position in the table of tensors that one function's run keeps. Its inputs come first.
using Slot = int32_t;
using Slots = std::unordered_map<ValueId, Slot>;

// How lowering is to see a tensor that it is given.
struct Sight {
  uint64_t varies = ~uint64_t{0};  // A bit for each axis or, if it is `known`, for each element.
  bool known = false;              // Its elements are arithmetic on shapes, and not data.
};

struct Outline {
  enum class End : uint8_t {
    need,     // The elements of the one operand choose what follows.
    call,     // `function` runs; its results take the next slots, and their types choose.
    pause,    // The operands are the results of a stretch, and another follows.
    results,  // The operands are the results, in the first slots of `forms`; the caller gives them.
  } end = End::results;
  std::vector<Slot> operands;
  HostFunction function;
  Names names;                              // Of the source nodes that ask.
  bool keeps_inputs = true;                 // As the function says.
  std::unordered_map<Slot, Slot> replaced;  // For a result, the input whose place it is to take.
  // For each operand of a pause.
  struct Carried {
    Sight sight;
    int32_t stretches;  // So many more read it.
  };
  std::vector<Carried> carried;

  Formulas formulas;

  // A slot that needs no run: a constant's, or a derived value's.
  struct Preset {
    Tensor tensor;
    std::shared_ptr<const Derived> derived;
    Form form;
  };
  // The slots that it fills: these, and from `first_slot` on, the results of pieces.
  std::vector<Preset> presets;
  Slot first_slot = 0;
  std::vector<Form> forms;
  Slots kept;  // The values that later segments may read.
  std::unordered_map<Slot, size_t>
      resident;  // Slots in one backend's own memory, and its position.

  // A graph for one backend.
  struct Piece {
    size_t backend;                      // A position among the compiler's.
    std::unique_ptr<const Draft> draft;  // Dropped if nothing varies, once it has been compiled.
    std::vector<Slot> inputs, outputs;
    std::string reason;  // Why it runs there, if there was a choice.
  };
  std::vector<Piece> pieces;

  int64_t id = 0;
  mutable std::atomic<int64_t> last_used = 0;

  Slot next_slot() const { return first_slot + static_cast<Slot>(forms.size()); }
  Slot add_slot(const Form& form) {
    forms.push_back(form);
    return next_slot() - 1;
  }
};

}  // namespace rabbet
