// A driver's shared library, opened at run time so that machines without it run the rest.
#pragma once

#include <dlfcn.h>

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

  template <class Function>
  Function* find(const char* name) const {
    // What the process has already comes first, as it would by linking: simulators are preloaded.
    void* symbol = dlsym(RTLD_DEFAULT, name);
    if (!symbol) symbol = dlsym(handle_, name);
    if (!symbol) fail(Error::Kind::device, "the driver is too old: {}", dlerror());
    return reinterpret_cast<Function*>(symbol);
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace rabbet::gpu
