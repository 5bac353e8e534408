// What lies behind the public classes.
#pragma once

#include <list>

#include "base/error.h"
#include "runtime/guarded.h"
#include "runtime/session.h"

namespace rabbet {

struct Model::Impl {
  // What all the signatures of one file have in common.
  struct Shared {
    Shared(const Options& options, const Source& source);
    Compiler compiler;
    ForkMutex turn{ForkMutex::Fork::passes};  // Guards `state`.
    State state;
    std::vector<std::string> files;
  };

  // Makes a `Shared` of its own unless it is given one.
  Impl(std::shared_ptr<const Source> source, const Options& options,
       std::shared_ptr<Shared> shared = {});

  std::unique_ptr<Session> new_session() {
    return std::make_unique<Session>(entry, shared->compiler, cache, options.seed, options.timeout);
  }

  Options options;
  Entry entry;
  std::vector<Model::Signature> signatures;
  std::shared_ptr<Shared> shared;
  PlanCache cache;
  ForkMutex pool_mutex;
  // Those that are free. Splicing one back after a run cannot fail.
  std::list<std::unique_ptr<Session>> pool;
};

// Opens a model with the user's operators, by the signature that the options name.
std::shared_ptr<const Source> open_model(const std::string& path, const Options& options);
std::shared_ptr<const Source> open_model(std::span<const std::byte> bytes, const Options& options);

}  // namespace rabbet
