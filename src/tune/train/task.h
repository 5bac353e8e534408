// What a trainer runs, as functions over Operands.
#pragma once

#include "runtime/signature.h"
#include "tune/train/forward.h"

namespace rabbet::tune {

// The first result of all tasks but `run`.
enum Outcome : uint8_t { kLoss, kHits, kClasses, kNorm };

class Task : public SignatureFunction {
 public:
  enum class Kind : uint8_t {
    run,        // -> the model's outputs
    evaluate,   // -> the outcome
    gradients,  // -> the outcome, and the gradients in the file's layout
    step,       // -> the outcome, and the next state
  };
  struct Needs {
    bool is_on_device;
    // What the activations may take. Without a value all are kept, unless weights are in blocks.
    std::optional<int64_t> bytes;
    Forward::ReadsAll reads_all;
  };

  // The course must outlive it.
  Task(const Course& course, Kind kind, const Needs& needs);

  size_t replaced_inputs() const override { return replaced_; }

 private:
  size_t replaced_;
};

}  // namespace rabbet::tune
