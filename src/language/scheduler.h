// What lies behind Batch: it decides which generations each pass serves.
#pragma once

#include <list>

#include "language/continuation.h"
#include "language/places.h"

namespace rabbet::language {

class Scheduler {
 public:
  Scheduler(std::shared_ptr<const LoadedModel> model, int64_t size);

  const LoadedModel& model() const { return *model_; }
  int64_t size() const { return size_; }
  int64_t free() const { return *free_; }

  // As Batch's `generate` and `advance`.
  std::shared_ptr<Progress> admit(std::span<const int32_t> prompt, const GenerateOptions& options);
  void advance(double seconds);

 private:
  struct Job : Continuation {
    using Continuation::Continuation;

    Places::Place* place = nullptr;
    bool has_begun = false;
    double prompt_seconds = 0;
  };

  // Frees the places of those that have ended. False if there were none.
  bool retire();
  void step();
  void read_prompt(Job& job, int64_t most);
  void decode();
  // One pass, over at most `size` tokens of each. It may do nothing, and leave them for the next.
  void feed(std::span<Job* const> jobs, int64_t size);
  bool run_for(std::span<Job* const> jobs);
  // After a pass that has fed all of its tokens. A failure ends only this job.
  static void add_token(Job& job, Logits logits, int32_t drawn);

  std::shared_ptr<const LoadedModel> model_;
  int64_t size_;
  FreePlaces free_;
  Pass pass_;
  Places places_;
  std::list<Job> jobs_;        // In the order of arrival.
  int64_t prompt_tokens_ = 0;  // Since the last pass for those that decode.
  std::vector<Job*> decoding_;
  std::vector<Pass::Part> parts_;
  std::atomic_flag busy_;
};

}  // namespace rabbet::language
