// What lies behind the public classes.
#pragma once

#include "base/error.h"
#include "runtime/session.h"

namespace rabbet {

struct Model::Impl {
  // What all the signatures of one file have in common.
  struct Shared {
    Shared(const Options& options, const Source& source) : compiler(options), state(source) {}
    Compiler compiler;
    std::mutex turn;  // Guards `state`.
    State state;
  };

  // Makes a `Shared` of its own unless it is given one.
  Impl(std::shared_ptr<const Source> source, const Options& options,
       std::shared_ptr<Shared> shared = {});

  std::unique_ptr<Session> new_session() {
    return std::make_unique<Session>(entry, shared->compiler, cache, options.seed);
  }

  Options options;
  Entry entry;
  std::vector<Model::Signature> signatures;
  std::shared_ptr<Shared> shared;
  PlanCache cache;
  std::mutex pool_mutex;
  std::vector<std::unique_ptr<Session>> pool;
};

// Opens a model with the user's operators, by the signature that the options name.
std::shared_ptr<const Source> open_model(const std::string& path, const Options& options);
std::shared_ptr<const Source> open_model(std::span<const std::byte> bytes, const Options& options);

// Reports a lack of memory as any other failure.
template <class Work>
auto guarded(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail(Error::Kind::limit, "out of memory");
  } catch (const std::length_error&) {
    fail(Error::Kind::limit, "out of memory: an array would be too long");
  }
}

}  // namespace rabbet
