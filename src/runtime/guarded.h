// What surrounds each public call.
#pragma once

#include <cfenv>

#include <rabbet/tensor.hpp>

namespace rabbet {

// Rounds to nearest, keeps denormals and traps nothing; then restores the thread's mode.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&found_);
    if (!was_default()) fesetmode(FE_DFL_MODE);
  }
  ~DefaultFloatMode() {
    if (!was_default()) fesetmode(&found_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  // Setting a mode stalls the processor, which a tiny model's run notices.
  bool was_default() const {
#ifdef __x86_64__
    constexpr unsigned kRaised = 0x3f, kVectorDefault = 0x1f80, kScalarDefault = 0x37f;
    return (found_.__mxcsr & ~kRaised) == kVectorDefault && found_.__control_word == kScalarDefault;
#else
    return found_ == 0;
#endif
  }

  femode_t found_{};
};

// Made ahead, since copying an error allocates nothing.
inline const Error kOutOfMemory(Error::Kind::limit, "out of memory");

// Works in the default floating-point mode, and reports a lack of memory as any other failure.
template <class Work>
auto guarded(const Work& work) {
  const DefaultFloatMode mode;
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw Error(kOutOfMemory);
  } catch (const std::length_error&) {
    throw Error(kOutOfMemory);
  }
}

}  // namespace rabbet
