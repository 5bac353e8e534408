// Counts memory before it is taken, for whoever holds the run to a limit.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace rabbet {

// Bytes that are in use. It outlives its budget for as long as they do.
using Meter = std::shared_ptr<std::atomic<int64_t>>;

// Keeps bytes on a meter while it lives.
class Charge {
 public:
  Charge() = default;
  Charge(Meter meter, int64_t bytes) : meter_(std::move(meter)), bytes_(bytes) { *meter_ += bytes; }
  Charge(Charge&& other) noexcept = default;
  Charge& operator=(Charge other) noexcept {
    meter_.swap(other.meter_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge() {
    if (meter_) *meter_ -= bytes_;
  }

  int64_t bytes() const { return meter_ ? bytes_ : 0; }

 private:
  Meter meter_;
  int64_t bytes_ = 0;
};

class Budget {
 public:
  enum class Use : uint8_t {
    weight,  // Plans and contexts share it.
    tensor,
  };

  virtual ~Budget() = default;
  // Makes room for so many more bytes, or fails.
  virtual Charge take(Use use, int64_t bytes) = 0;

  // What this thread's new tensors and weights are charged to; null if there is no limit.
  static Budget*& current() {
    thread_local Budget* budget = nullptr;
    return budget;
  }

  // Makes a budget, or none, the current one while it lives.
  class Scope {
   public:
    explicit Scope(Budget* budget) : outer_(current()) { current() = budget; }
    ~Scope() { current() = outer_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Budget* outer_;
  };
};

inline Charge charge(int64_t bytes, Budget::Use use = Budget::Use::tensor) {
  return Budget::current() != nullptr ? Budget::current()->take(use, bytes) : Charge();
}

}  // namespace rabbet
