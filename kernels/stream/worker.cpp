#include "stream/worker.hpp"

#include <unistd.h>

#include <memory>
#include <utility>

namespace snugbatch::detail {

bool Worker::lost_in_fork() const { return started() && process_ != getpid(); }

void Worker::start(std::function<void()> work) {
  process_ = getpid();
  thread_ = std::thread(std::move(work));
}

void Worker::stop() {
  if (lost_in_fork()) {
    // The mutex may be locked for ever, so all three are leaked.
    std::construct_at(&thread_);
    std::construct_at(&mutex_);
    std::construct_at(&changed_);
  } else if (started()) {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    notify();
    thread_.join();
  }
  stopping_ = false;
}

}  // namespace snugbatch::detail
