// The order of a chain's bands, and the sizes of its rings that follow from it.
#pragma once

#include "plan/bands/chain.h"

namespace rabbet {

struct Schedule {
  std::vector<Slab> slabs;
  std::vector<std::pair<int64_t, int64_t>> rings;  // A root, and how many rows it must hold.
};
Schedule schedule(const RowFlow& flow, const Chain& chain);

}  // namespace rabbet
