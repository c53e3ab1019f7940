#include "common/progress.hpp"

#include <unistd.h>

#include <iomanip>
#include <iostream>
#include <sstream>
#include <utility>

namespace examples {

Progress::Progress(std::string title, std::int64_t total_steps)
    : title_(std::move(title)), total_steps_(total_steps), terminal_(::isatty(STDERR_FILENO) != 0) {}

void Progress::add_loss(const at::Tensor& loss) {
  loss_ = loss_.defined() ? loss_.add(loss.detach()) : loss.detach();
}

void Progress::end_step() {
  const std::int64_t lines = terminal_ ? 20 : 5;
  ++steps_;
  if (steps_ * lines / total_steps_ == steps_shown_ * lines / total_steps_) return;

  const double loss = std::exchange(loss_, {}).item<double>() / static_cast<double>(steps_ - steps_shown_);
  steps_shown_ = steps_;
  std::ostringstream line;
  line << "  " << std::left << std::setw(30) << title_ << std::right << std::setw(3)
       << 100 * steps_ / total_steps_ << "% of " << total_steps_ << " steps, loss " << std::fixed
       << std::setprecision(3) << loss << (terminal_ && steps_ < total_steps_ ? '\r' : '\n');
  std::cerr << line.str();
}

}  // namespace examples
