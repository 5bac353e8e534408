#include "base/fork_mutex.h"

#include <pthread.h>

#include <memory>
#include <set>

namespace rabbet {
namespace {

std::mutex registry_mutex;

// Never destroyed, since a model may outlive this file's statics.
std::set<ForkMutex*>& registry() {
  static auto* all = new std::set<ForkMutex*>;
  return *all;
}

}  // namespace

ForkMutex::ForkMutex(Fork fork) : fork_(fork) {
  [[maybe_unused]] static const int once = [] {
    registry();  // It must exist before a fork's handlers ask for it.
    return pthread_atfork(before_fork, in_parent, in_child);
  }();
  const std::lock_guard lock(registry_mutex);
  registry().insert(this);
}

ForkMutex::~ForkMutex() {
  const std::lock_guard lock(registry_mutex);
  registry().erase(this);
}

void ForkMutex::before_fork() {
  registry_mutex.lock();
  for (ForkMutex* each : registry()) {
    if (each->fork_ == Fork::waits) each->lock();
  }
}

void ForkMutex::in_parent() {
  for (ForkMutex* each : registry()) {
    if (each->fork_ == Fork::waits) each->unlock();
  }
  registry_mutex.unlock();
}

void ForkMutex::in_child() {
  for (ForkMutex* each : registry()) std::construct_at<std::mutex>(each);
  registry_mutex.unlock();
}

}  // namespace rabbet
