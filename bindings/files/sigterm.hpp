#pragma once

namespace snugbatch::detail {

/// While one of these exists, a SIGTERM that would end the process at once is held back, so that files can be
/// removed first. The last one to go lets it end the process. A program that handles or ignores SIGTERM is
/// not affected.
class SigtermDelay {
 public:
  SigtermDelay();
  SigtermDelay(const SigtermDelay&) = delete;
  SigtermDelay& operator=(const SigtermDelay&) = delete;
  SigtermDelay(SigtermDelay&&) = delete;
  SigtermDelay& operator=(SigtermDelay&&) = delete;
  ~SigtermDelay();
};

/// Whether a SIGTERM is being held back, so that long work should stop.
bool sigterm_is_waiting();

}  // namespace snugbatch::detail
