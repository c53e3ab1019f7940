#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace snugbatch::detail {

// A background thread, with the lock and the condition that it shares with its owner.
class Worker {
 public:
  ~Worker() { stop(); }

  // Whether it was started and not stopped. Its work may have returned.
  [[nodiscard]] bool started() const { return thread_.joinable(); }

  // Whether this process is a fork of the one that started it. The thread does not exist here, and what it
  // was writing may be half written.
  [[nodiscard]] bool lost_in_fork() const;

  void start(std::function<void()> work);

  // Makes `wait` return false, and joins the thread.
  void stop();

  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  void notify() { changed_.notify_all(); }

  template <class Ready>
  bool wait(std::unique_lock<std::mutex>& lock, const Ready& ready) {
    changed_.wait(lock, [&] { return stopping_ || ready(); });
    return !stopping_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopping_ = false;
  std::thread thread_;
  int process_ = 0;  // That started the thread.
};

}  // namespace snugbatch::detail
