#include "backend/gpu/cuda/nvrtc.h"

#include <glob.h>

#include <filesystem>

#include "backend/gpu/library.h"

namespace rabbet::gpu::cuda {
namespace {

std::vector<std::string> matches(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return {paths.rbegin(), paths.rend()};
}

// A wheel's copy beside our own package, then the system's, then the toolkit's.
std::vector<std::string> nvrtc_files() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&nvrtc_version), &own);
  const std::string folder = std::filesystem::path(own.dli_fname).parent_path();
  std::vector<std::string> files = matches(folder + "/../../nvidia/*/lib/libnvrtc.so.1[2-9]");
  // The compiler opens its built-ins by name, which finds them only if they are loaded already.
  if (!files.empty()) {
    const std::string beside = std::filesystem::path(files[0]).parent_path();
    for (const std::string& file : matches(beside + "/libnvrtc-builtins.so.*")) {
      dlopen(file.c_str(), RTLD_NOW);
    }
  }
  files.insert(files.end(),
               {"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"});
  return files;
}

struct Api {
  Library library{nvrtc_files(),
                  "cuda needs NVRTC, from the toolkit or pip install 'rabbet[cuda]'"};

#define RABBET_FIND(name, ...) \
  int (*name)(__VA_ARGS__) = library.find<int(__VA_ARGS__)>("nvrtc" #name)
  RABBET_FIND(Version, int*, int*);
  RABBET_FIND(CreateProgram, void**, const char*, const char*, int, const char**, const char**);
  RABBET_FIND(CompileProgram, void*, int, const char**);
  RABBET_FIND(GetProgramLogSize, void*, size_t*);
  RABBET_FIND(GetProgramLog, void*, char*);
  RABBET_FIND(GetCUBINSize, void*, size_t*);
  RABBET_FIND(GetCUBIN, void*, char*);
  RABBET_FIND(DestroyProgram, void**);
#undef RABBET_FIND
};

const Api& nvrtc() {
  static const Api api;
  return api;
}

void check_nvrtc(int status) {
  if (status != 0) fail(Error::Kind::device, "NVRTC failed with error {}", status);
}

std::string fetch(void* program, int (*get_size)(void*, size_t*), int (*get)(void*, char*)) {
  size_t size = 0;
  check_nvrtc(get_size(program, &size));
  std::string bytes(size, '\0');
  check_nvrtc(get(program, bytes.data()));
  return bytes;
}

}  // namespace

std::string nvrtc_version() {
  int major = 0, minor = 0;
  check_nvrtc(nvrtc().Version(&major, &minor));
  return fmt::format("NVRTC {}.{}", major, minor);
}

std::string compile_cubin(const KernelCode& code, int architecture) {
  // The "a" admits the instructions that only this architecture has.
  const std::string target =
      fmt::format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : "");
  const char* options[] = {target.c_str(), "--std=c++17", "--disable-warnings"};
  void* program = nullptr;
  check_nvrtc(
      nvrtc().CreateProgram(&program, code.source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc().DestroyProgram);
  if (nvrtc().CompileProgram(program, std::size(options), options) != 0) {
    fail(Error::Kind::device, "NVRTC cannot compile the kernel {}: {}", code.name,
         fetch(program, nvrtc().GetProgramLogSize, nvrtc().GetProgramLog).c_str());
  }
  return fetch(program, nvrtc().GetCUBINSize, nvrtc().GetCUBIN);
}

}  // namespace rabbet::gpu::cuda
