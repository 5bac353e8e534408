// Chooses among the builds of the routines in simd/.
#pragma once

#include <cstdint>
#include <string_view>

namespace rabbet::cpu {

enum class Isa { sse4, avx2, avx512, neon };

// The best that the processor, the build and RABBET_CPU_ISA allow.
Isa isa();
// The best of those whose vectors are filled by so many floats, or else the narrowest.
Isa isa_filled_by(int64_t floats);
std::string_view isa_name();
// Whether the chosen set can sum four products of bytes in one instruction: VNNI, or Arm's sdot.
bool has_dot_products();
// Whether it can multiply two rows of bytes by two columns in one: Arm's i8mm.
bool has_matrix_products();
// Asks the system for the use of AMX's tiles, the first time.
bool has_amx();
// Whether vectors of floats are added beside the multiply-adds, at no cost to those.
bool has_spare_adders();
// The second-level cache of one core.
int64_t cache_bytes();
// How far before its use a long stream of weights is asked for.
int64_t stream_ahead_bytes();

// Declares `name()`, which gives a table of routines, and the table `k##Table` that a file in simd/
// defines for each instruction set. A set that the build leaves out is a null weak symbol.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RABBET_TABLE(set, Table)             \
  namespace set {                            \
  [[gnu::weak]] extern const Table k##Table; \
  }
#define RABBET_ROUTINES(Table, name)                               \
  RABBET_TABLE(sse4, Table)                                        \
  RABBET_TABLE(avx2, Table)                                        \
  RABBET_TABLE(avx512, Table)                                      \
  RABBET_TABLE(neon, Table)                                        \
  inline const Table& name(Isa set) {                              \
    if (set == Isa::sse4) return sse4::k##Table;                   \
    if (set == Isa::avx2) return avx2::k##Table;                   \
    return set == Isa::avx512 ? avx512::k##Table : neon::k##Table; \
  }                                                                \
  inline const Table& name() {                                     \
    static const Table& chosen = name(isa());                      \
    return chosen;                                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace rabbet::cpu
