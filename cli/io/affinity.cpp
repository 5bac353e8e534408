// libsoxr brings OpenMP's runtime, which binds the process to one core as it loads if OMP_PROC_BIND
// or the like is set. The model's threads would inherit that, so it is undone before main.
#include <sched.h>

namespace rabbet::cli {
namespace {

cpu_set_t cores_at_start;

void note_cores() { sched_getaffinity(0, sizeof cores_at_start, &cores_at_start); }
// This section runs before the constructors of shared libraries, and a program's own run after
// them.
[[gnu::used, gnu::section(".preinit_array")]] void (*note_cores_first)() = note_cores;

[[gnu::constructor]] void restore_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0 && !CPU_EQUAL(&cores, &cores_at_start))
    sched_setaffinity(0, sizeof cores_at_start, &cores_at_start);
}

}  // namespace
}  // namespace rabbet::cli
