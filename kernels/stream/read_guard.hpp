#pragma once

#include <functional>

namespace snugbatch::detail {

// Runs `read`, and returns false if it touched a page of a mapped file that could not be read: the file has
// shrunk, or its disk has failed. `read` is then abandoned where it stands, so it must hold nothing that
// needs a destructor.
//
// Linux reports such a read only as SIGBUS. The first call installs a handler, which passes on every other
// SIGBUS. Reading with system calls instead would cost more for each short example than gathering a whole
// batch does.
bool try_mapped_read(const std::function<void()>& read);

}  // namespace snugbatch::detail
