#pragma once

#include <cstdint>

// How often any thread of the test program has called operator new.
int64_t allocations();
