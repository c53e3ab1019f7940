// Reads of a mapped file fail if the file has shrunk, or its disk has failed.
//
// Linux reports such a read only as SIGBUS. The first guarded read installs a handler, which passes on every
// other SIGBUS. Reading with system calls instead would cost more for each short example than collating a
// whole batch does.
#pragma once

#include <optional>
#include <stdexcept>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

struct ReadError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A callable that is borrowed, so that guarding it allocates nothing.
struct GuardedRead {
  template <class Read>
  GuardedRead(const Read& read)
      : object(&read), call([](const void* own) { (*static_cast<const Read*>(own))(); }) {}

  const void* object;
  void (*call)(const void*);
};

// Runs `read`, and returns the address that it could not read, if any. `read` is then abandoned where it
// stands, so it must hold nothing that needs a destructor.
std::optional<const void*> find_failed_read(GuardedRead read);

// Likewise, but throws a ReadError that names the column.
void read_or_throw(const CorpusData& corpus, GuardedRead read);

// Without a corpus, the read is not guarded.
inline void read_guarded(const CorpusData* corpus, GuardedRead read) {
  corpus == nullptr ? read.call(read.object) : read_or_throw(*corpus, read);
}

}  // namespace snugbatch::detail
