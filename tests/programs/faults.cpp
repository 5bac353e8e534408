// usage: faults MODEL BACKEND THREADS MOST_TRIALS
// Fails each allocation in turn while a model is loaded and run. The call must report it, and when
// repeated must give what it would have given. In the end nothing may be left allocated.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdio>

#include "results.h"

namespace {

using namespace rabbet;

std::atomic<bool> counting;
std::atomic<int64_t> counted, live_blocks, mapped_bytes;
int64_t first_failure, last_failure;

bool must_fail() {
  if (!counting) return false;
  const int64_t number = ++counted;
  return first_failure <= number && number <= last_failure;
}

void* take(size_t bytes, size_t alignment) {
  if (must_fail()) throw std::bad_alloc();
  ++live_blocks;
  return memalign(alignment, bytes);
}

void give(void* block) {
  live_blocks -= block != nullptr ? 1 : 0;
  free(block);
}

template <class Call>
void attempt(const Call& call) {
  try {
    counting = true;
    call();
    counting = false;
  } catch (const Error& error) {
    counting = false;
    if (error.kind() != Error::Kind::limit) throw;
    last_failure = 0;
    call();
  }
}

// All that a model says in a short life.
std::string life(const std::string& path, const Options& options, const Tensors& inputs) {
  counted = 0;
  std::optional<Model> model;
  std::optional<Context> context;
  attempt([&] { model.emplace(path, options); });
  attempt([&] { context.emplace(*model); });
  std::string said;
  for (const auto& [key, value] : model->metadata()) said += key + value;
  const auto use = [&](auto& runner) {
    for (int i = 0; i < 4; ++i) {
      if (i == 3) attempt([&] { runner.reset(); });
      Tensors outputs;
      attempt([&] { outputs = runner.run(inputs); });
      said += bits_of(outputs);
    }
  };
  use(*context);
  use(*model);
  std::string plan;
  attempt([&] { plan = model->plan(inputs); });
  return said + plan;
}

}  // namespace

// The array and nothrow forms call these.
void* operator new(size_t bytes) { return take(bytes, alignof(std::max_align_t)); }
void* operator new(size_t bytes, std::align_val_t to) { return take(bytes, size_t(to)); }
void operator delete(void* block) noexcept { give(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { give(block); }
void operator delete(void* block, std::align_val_t /*to*/) noexcept { give(block); }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header's are reserved.
#pragma GCC visibility push(default)
void* mmap(void* at, size_t bytes, int access, int flags, int file, off_t offset) noexcept {
  if (must_fail()) {
    errno = ENOMEM;
    return MAP_FAILED;
  }
  mapped_bytes += static_cast<int64_t>(bytes);
  static const auto real = reinterpret_cast<decltype(&mmap)>(dlsym(RTLD_NEXT, "mmap"));
  return real(at, bytes, access, flags, file, offset);
}

int munmap(void* at, size_t bytes) noexcept {
  mapped_bytes -= static_cast<int64_t>(bytes);
  static const auto real = reinterpret_cast<decltype(&munmap)>(dlsym(RTLD_NEXT, "munmap"));
  return real(at, bytes);
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main(int /*count*/, char** words) try {
  const std::string path = words[1];
  const Options options{.backend = words[2], .threads = std::stoi(words[3]), .seed = 1};
  const Tensors inputs = Model(path, options).fill_inputs();
  const std::string expected = life(path, options, inputs);
  const int64_t total = counted, step = total / std::stoi(words[4]) + 1;
  const int64_t blocks = live_blocks, bytes = mapped_bytes;
  for (first_failure = 1; first_failure <= total; first_failure += step) {
    // Memory comes back at once, or only when the call has ended.
    for (const int64_t last : {first_failure, Options::kNoLimit}) {
      last_failure = last;
      if (life(path, options, inputs) != expected) throw std::runtime_error("the results differ");
      if (live_blocks != blocks || mapped_bytes != bytes) throw std::runtime_error("memory leaks");
    }
  }
  std::printf("%ld\n", total);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "with allocation %ld failing: %s\n", first_failure, error.what());
  return 1;
}
