#include "corpus/read_guard.hpp"

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <memory>
#include <mutex>

#include "common/errors.hpp"

namespace snugbatch::detail {
namespace {

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a signal handler has no other way in.
thread_local sigjmp_buf* way_out = nullptr;
thread_local const void* volatile failed_address = nullptr;
struct sigaction earlier_handler{};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

void on_bus_error(int signal, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;  // Not sent by kill.
  if (is_fault && way_out != nullptr) {
    failed_address = info->si_addr;
    siglongjmp(*way_out, 1);
  }
  if ((earlier_handler.sa_flags & SA_SIGINFO) != 0) {
    earlier_handler.sa_sigaction(signal, info, context);
  } else if (earlier_handler.sa_handler != SIG_DFL && earlier_handler.sa_handler != SIG_IGN) {
    earlier_handler.sa_handler(signal);
  } else {
    sigaction(SIGBUS, &earlier_handler, nullptr);
    static_cast<void>(raise(SIGBUS));
  }
}

void install_handler() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  // The signal stays unblocked in the handler, so jumping out need not restore a mask, which takes a system
  // call.
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGBUS, &action, &earlier_handler);
}

bool holds(const Buffer& buffer, const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(buffer.data) <
         buffer.bytes;
}

// "column 'x' of shard 2", or "the corpus" for an address just beside a column, which a wide load may report.
std::string describe_address(const CorpusData& corpus, const void* address) {
  for (const ColumnData& column : corpus.columns) {
    for (std::size_t i = 0; i < column.shards.size(); ++i) {
      if (holds(column.shards[i].values, address))
        return text("column '", column.name, "'", corpus.sharded() ? text(" of shard ", i) : "");
    }
  }
  return "the corpus";
}

}  // namespace

std::optional<const void*> find_failed_read(GuardedRead read) {
  static std::once_flag installed;
  std::call_once(installed, install_handler);
  sigjmp_buf here;
  const std::unique_ptr<sigjmp_buf*, decltype([](sigjmp_buf** way) { *way = nullptr; })> close(&way_out);
  if (sigsetjmp(here, 0) != 0) return failed_address;
  way_out = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  read.call(read.object);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return std::nullopt;
}

void read_or_throw(const CorpusData& corpus, GuardedRead read) {
  if (const auto address = find_failed_read(read)) {
    throw ReadError(text("snugbatch: reading ", describe_address(corpus, *address),
                         " failed; its file has shrunk or cannot be read"));
  }
}

}  // namespace snugbatch::detail
