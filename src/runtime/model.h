// What lies behind the public classes.
#pragma once

#include <list>

#include "base/error.h"
#include "runtime/guarded.h"
#include "runtime/runner.h"

namespace rabbet {

struct Model::Impl {
  // What all the signatures of one file have in common.
  struct Shared {
    Shared(const Options& options, const Source& source);
    Compiler compiler;
    // Guards `state`, and the memory that a limit leaves for one run.
    ForkMutex turn{ForkMutex::Fork::passes};
    State state;

    // Under a memory limit: the plans of all signatures, the runs of `Model::run` that are in
    // progress or waiting, and the most that one of them has taken.
    PlanCache cache;
    std::atomic<int64_t> callers = 0, largest_run = -1;
    std::vector<std::string> files;
  };

  // Each run in progress has an arena. Runs that a memory limit has no room for must take turns.
  class Admission {
   public:
    explicit Admission(Shared& shared);
    ~Admission();
    Admission(const Admission&) = delete;
    Admission& operator=(const Admission&) = delete;

    void note(int64_t run_bytes) const;
    bool has_room = true;

   private:
    Shared& shared_;
  };

  // A free runner for one call, with the state that it is to use.
  class Loan {
   public:
    Loan(Impl& model, const std::atomic<bool>* cancel);
    ~Loan();
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

    Runner& runner() const { return *taken_.front(); }
    State& state() { return stateful_ ? model_.shared->state : none_; }

   private:
    Impl& model_;
    Admission admission_;
    bool stateful_;
    std::unique_lock<std::mutex> turn_;
    State none_;
    std::list<std::unique_ptr<Runner>> taken_;
  };

  // Makes a `Shared` of its own unless it is given one.
  Impl(std::shared_ptr<const Source> source, const Options& options,
       std::shared_ptr<Shared> shared = {});

  State new_state() const { return {signature.source(), shared->compiler.state_home()}; }
  std::unique_ptr<Runner> new_runner() {
    PlanCache& plans = shared->compiler.memory_limit() > 0 ? shared->cache : cache;
    return std::make_unique<Runner>(shared->compiler, plans, options.seed, options.timeout);
  }

  Options options;
  SignatureFunction signature;
  std::vector<Model::Signature> signatures;
  std::shared_ptr<Shared> shared;
  PlanCache cache;
  ForkMutex pool_mutex;
  // Those that are free. Splicing one back after a run cannot fail.
  std::list<std::unique_ptr<Runner>> pool;
};

// A run by names, in terms of one by positions.
Tensors run_by_name(const SignatureFunction& signature, const Tensors& inputs,
                    const Tensors& outputs,
                    const std::function<void(std::span<const Tensor>, std::span<Tensor>)>& run);

// As Model's constructor, with what only a language model takes.
Model load_with(const std::string& path, const Options& options, const SourceOptions& given);

// Opens a model with the user's operators, by the signature that the options name.
// It adds its own to the `given` options of the source.
std::shared_ptr<const Source> open_model(const std::string& path, const Options& options,
                                         const SourceOptions& given = {});
std::shared_ptr<const Source> open_model(std::span<const std::byte> bytes, const Options& options);

}  // namespace rabbet
