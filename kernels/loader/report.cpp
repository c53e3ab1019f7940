#include "snugbatch/report.hpp"

#include <iomanip>
#include <ostream>
#include <sstream>

namespace snugbatch {

std::ostream& operator<<(std::ostream& out, const Report& report) {
  std::ostringstream line;  // So that the caller's formatting flags stay as they are.
  line << report.examples << " examples in " << report.batches << " batches of " << report.shapes
       << " shapes, " << std::fixed << std::setprecision(1) << 100 * report.efficiency << "% real tokens";
  if (report.dropped_examples > 0 || report.dropped_tokens > 0) {
    line << "; dropped " << report.dropped_examples << " examples, " << report.dropped_tokens << " tokens";
  }
  if (report.truncated_tokens > 0) line << "; truncated " << report.truncated_tokens << " tokens";
  if (report.unlabelled_examples > 0) line << "; " << report.unlabelled_examples << " examples have no label";
  return out << line.str();
}

}  // namespace snugbatch
