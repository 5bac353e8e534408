// A driver's shared library, opened at run time so that machines without it run the rest.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

#include "base/error.h"

namespace rabbet::gpu {

// It stays loaded.
class Library {
 public:
  // The first of `files` that opens. `missing` starts the error if none does.
  Library(const std::vector<std::string>& files, std::string_view missing) {
    for (const std::string& file : files) {
      handle_ = dlopen(file.c_str(), RTLD_NOW);
      if (handle_) return;
    }
    fail(Error::Kind::device, "{}: {}", missing, dlerror());
  }

  // Null if there is none.
  template <class Function>
  Function* find_optional(const char* name) const {
    // What the process has already comes first, as it would by linking: simulators are preloaded.
    void* const symbol = dlsym(RTLD_DEFAULT, name);
    return reinterpret_cast<Function*>(symbol ? symbol : dlsym(handle_, name));
  }

  template <class Function>
  Function* find(const char* name) const {
    Function* const function = find_optional<Function>(name);
    if (!function) fail(Error::Kind::device, "the driver is too old: {}", dlerror());
    return function;
  }

 private:
  void* handle_ = nullptr;
};

// A driver's table of functions, filled when it is first wanted. The driver's threads and handles
// stay behind in the parent of a fork, so a child must not call it again, not even to free.
template <class Api>
class Started {
 public:
  static bool in_parent() { return in_parent_; }

  static const Api& api() {
    if (in_parent_) {
      fail(Error::Kind::device,
           "{} was started before this process forked, and cannot work in it: spawn the process "
           "instead, or fork before any use of the GPU",
           Api::kName);
    }
    if (const Api* known = api_) return *known;
    // No lock, which a fork could leave held.
    auto fresh = std::make_unique<const Api>();
    pthread_atfork(nullptr, nullptr, [] { in_parent_ = true; });
    const Api* earlier = nullptr;
    return api_.compare_exchange_strong(earlier, fresh.get()) ? *fresh.release() : *earlier;
  }

 private:
  static inline std::atomic<const Api*> api_ = nullptr;
  static inline bool in_parent_ = false;
};

}  // namespace rabbet::gpu
