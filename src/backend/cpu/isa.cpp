#include "backend/cpu/isa.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <cstdlib>

#include "base/error.h"

namespace rabbet::cpu {
namespace {

struct NamedIsa {
  Isa set;
  std::string_view name;
};
// The first that is usable is chosen. RABBET_CPU_ISA says from which on to look.
constexpr NamedIsa kPreferences[] = {
    {Isa::neon, "neon"}, {Isa::avx512, "avx512"}, {Isa::avx2, "avx2"}, {Isa::sse4, "sse4"}};

constexpr int64_t kAvx2Floats = 8, kAvx512Floats = 16;  // In one vector.
// Arm systems do not report their cache, and get the least. Blocks grow no further than the most.
constexpr int64_t kLeastCacheBytes = 256 << 10, kMostCacheBytes = 2 << 20;
[[maybe_unused]] constexpr int64_t kNearStreamBytes = 128, kFarStreamBytes = 8192;

bool usable([[maybe_unused]] Isa set) {
#ifdef RABBET_HAS_SSE4
  if (set == Isa::sse4) return __builtin_cpu_supports("sse4.2");
#endif
#ifdef RABBET_HAS_AVX2
  if (set == Isa::avx2)
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi2");
#endif
#ifdef RABBET_HAS_AVX512
  if (set == Isa::avx512)
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq");
#endif
#ifdef RABBET_HAS_NEON
  if (set == Isa::neon) return true;
#endif
  return false;
}

// Beside the sets, "amx" is AVX-512 with the tiles, and "avxvnni" is AVX2 with dot products.
std::string_view cap() {
  const char* name = std::getenv("RABBET_CPU_ISA");
  return name == nullptr ? "" : name;
}

Isa choose() {
  const std::string_view highest = cap() == "amx" ? "avx512" : cap() == "avxvnni" ? "avx2" : cap();
  const NamedIsa* const end = std::end(kPreferences);
  const NamedIsa* next =
      highest.empty() ? kPreferences : std::ranges::find(kPreferences, highest, &NamedIsa::name);
  if (next == end) {
    fail(Error::Kind::argument,
         "RABBET_CPU_ISA: expected sse4, avx2, avxvnni, avx512, amx or neon, found '{}'", cap());
  }
  for (; next != end; ++next) {
    if (usable(next->set)) return next->set;
  }
  fail(Error::Kind::device,
       "this build has no CPU kernels that the processor and RABBET_CPU_ISA allow");
}

#ifdef __x86_64__
// Leaf 7 of cpuid.
struct CpuidLeaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

CpuidLeaf features(unsigned subleaf) {
  CpuidLeaf r;
  __get_cpuid_count(7, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
  return r;
}

bool find_dot_products() {
  constexpr unsigned kAvxVnni = 1U << 4;
  return isa() == Isa::avx512
             ? __builtin_cpu_supports("avx512vnni")
             : isa() == Isa::avx2 && cap() != "avx2" && (features(1).eax & kAvxVnni) != 0;
}

bool request_amx() {
  constexpr unsigned kAmxTypes = 1U << 22 | 1U << 25;  // bfloat16 and bytes.
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  return isa() == Isa::avx512 && cap() != "avx512" && (features(0).edx & kAmxTypes) == kAmxTypes &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

bool find_matrix_products() { return false; }
#else
bool find_matrix_products() { return (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0; }
bool find_dot_products() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
bool request_amx() { return false; }
#endif

}  // namespace

Isa isa() {
  static const Isa chosen = choose();
  return chosen;
}

Isa isa_filled_by(int64_t floats) {
  if (floats < kAvx2Floats && usable(Isa::sse4)) return Isa::sse4;
  return floats < kAvx512Floats && isa() == Isa::avx512 && usable(Isa::avx2) ? Isa::avx2 : isa();
}

std::string_view isa_name() { return std::ranges::find(kPreferences, isa(), &NamedIsa::set)->name; }

bool has_dot_products() {
  static const bool found = find_dot_products();
  return found;
}

bool has_matrix_products() {
  static const bool found = find_matrix_products();
  return found;
}

bool has_amx() {
  static const bool granted = request_amx();
  return granted;
}

// Zen 4 and 5. With AVX2's few registers, too few sums are in flight to use them.
bool has_spare_adders() {
#ifdef __x86_64__
  return isa() == Isa::avx512 && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// A Zen 4 follows a stream at the full rate by itself, and loses a fifth to far requests. A Zen 5
// and a Xeon gain a fifth from them. Family 19h is Zen 3 and 4.
int64_t stream_ahead_bytes() {
#ifdef __x86_64__
  if (__builtin_cpu_is("amdfam19h")) return kNearStreamBytes;
#endif
  return kFarStreamBytes;
}

int64_t cache_bytes() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), kLeastCacheBytes, kMostCacheBytes);
  return bytes;
}

}  // namespace rabbet::cpu
