#include "backend/gpu/drivers/cuda/nvrtc.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "backend/gpu/drivers/library.h"
#include "base/scope_exit.h"

namespace rabbet::gpu::cuda {
namespace {

std::vector<std::string> matches(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return {paths.rbegin(), paths.rend()};
}

// Wheels' copies beside our own package, then the system's, then the toolkit's.
std::vector<std::string> nvrtc_files() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&nvrtc_version), &own);
  const std::string folder = std::filesystem::path(own.dli_fname).parent_path();
  std::vector<std::string> files = matches(folder + "/../../nvidia/*/lib/libnvrtc.so.1[2-9]");
  files.insert(files.end(),
               {"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"});
  return files;
}

// The compiler opens its built-ins by name, which finds a wheel's only if they are loaded already.
void load_builtins(const std::filesystem::path& file) {
  if (!file.has_parent_path()) return;
  for (const std::string& each : matches(file.parent_path() / "libnvrtc-builtins.so.*")) {
    dlopen(each.c_str(), RTLD_NOW);
  }
}

struct NvrtcApi {
  Library library;

#define RABBET_FIND(name, ...) \
  int (*name)(__VA_ARGS__) = library.find<int(__VA_ARGS__)>("nvrtc" #name)
  RABBET_FIND(Version, int*, int*);
  RABBET_FIND(GetNumSupportedArchs, int*);
  RABBET_FIND(GetSupportedArchs, int*);
  RABBET_FIND(CreateProgram, void**, const char*, const char*, int, const char**, const char**);
  RABBET_FIND(CompileProgram, void*, int, const char**);
  RABBET_FIND(GetProgramLogSize, void*, size_t*);
  RABBET_FIND(GetProgramLog, void*, char*);
  RABBET_FIND(GetCUBINSize, void*, size_t*);
  RABBET_FIND(GetCUBIN, void*, char*);
  RABBET_FIND(DestroyProgram, void**);
#undef RABBET_FIND
};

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

std::pair<int, int> version_of(const NvrtcApi& api) {
  int major = 0, minor = 0;
  check_nvrtc(api.Version(&major, &minor));
  return {major, minor};
}

// Why this NVRTC cannot serve the target, and what would; empty if it can.
std::string shortfall(const NvrtcApi& api, CubinTarget target) {
  constexpr std::string_view kOlder = "pip install nvidia-cuda-nvrtc-cu12";
  const auto [major, minor] = version_of(api);
  int count = 0;
  check_nvrtc(api.GetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check_nvrtc(api.GetSupportedArchs(known.data()));
  if (std::ranges::count(known, target.architecture) == 0) {
    const bool old = !known.empty() && target.architecture < known[0];
    return fmt::format("NVRTC {}.{} cannot compile for compute capability {}.{}: {}", major, minor,
                       target.architecture / 10, target.architecture % 10,
                       !old         ? "install a newer one, with pip install -U nvidia-cuda-nvrtc"
                       : major > 12 ? fmt::format("install NVRTC 12, with {}", kOlder)
                                    : "use the backend opencl");
  }
  if (target.driver == 0 || target.driver >= major) return {};
  return fmt::format("a driver for CUDA {} cannot load what NVRTC {}.{} makes: update it, or {}",
                     target.driver, major, minor, kOlder);
}

NvrtcApi find_nvrtc(CubinTarget target) {
  std::string problem;
  for (const std::string& file : nvrtc_files()) {
    if (!dlopen(file.c_str(), RTLD_NOW)) continue;
    const NvrtcApi api{Library({file}, "cuda needs NVRTC")};
    const std::string lack = shortfall(api, target);
    if (lack.empty()) {
      load_builtins(file);
      return api;
    }
    if (problem.empty()) problem = lack;
  }
  if (!problem.empty()) fail(Error::Kind::device, "{}", problem);
  fail(Error::Kind::device, "cuda needs NVRTC, from the toolkit or pip install {}",
       target.architecture < 75 || target.driver == 12 ? "nvidia-cuda-nvrtc-cu12"
                                                       : "'rabbet[cuda]'");
}

const NvrtcApi& nvrtc_for(CubinTarget target) {
  static auto& found = *new std::map<CubinTarget, NvrtcApi>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const auto known = found.find(target);
  return (known != found.end() ? known : found.emplace(target, find_nvrtc(target)).first)->second;
}

}  // namespace

std::string nvrtc_version(CubinTarget target) {
  const auto [major, minor] = version_of(nvrtc_for(target));
  return fmt::format("NVRTC {}.{}", major, minor);
}

std::string compile_cubin(const KernelCode& code, CubinTarget target) {
  const NvrtcApi& nvrtc = nvrtc_for(target);
  // The "a" admits the instructions that only this architecture has.
  const std::string architecture = fmt::format("--gpu-architecture=sm_{}{}", target.architecture,
                                               target.architecture == 90 ? "a" : "");
  const char* options[] = {architecture.c_str(), "--std=c++17", "--fmad=false",
                           "--disable-warnings"};
  void* program = nullptr;
  check_nvrtc(nvrtc.CreateProgram(&program, code.source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const ScopeExit destroy([&] { nvrtc.DestroyProgram(&program); });
  if (nvrtc.CompileProgram(program, std::size(options), options) != 0) {
    fail(Error::Kind::device, "NVRTC cannot compile the kernel {}: {}", code.name,
         fetch(program, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog).c_str());
  }
  return fetch(program, nvrtc.GetCUBINSize, nvrtc.GetCUBIN);
}

}  // namespace rabbet::gpu::cuda
