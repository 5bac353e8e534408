#pragma once

#include <cstdint>
#include <string_view>

namespace rabbet {

// The 32-bit MurmurHash3, with which scikit-learn hashes features.
uint32_t murmur_hash(std::string_view bytes, uint32_t seed);

}  // namespace rabbet
