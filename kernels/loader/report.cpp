#include "snugbatch/report.hpp"

#include <iomanip>
#include <ostream>
#include <sstream>
#include <string>
#include <utility>

namespace snugbatch {
namespace {

std::string counted(std::int64_t count, const std::string& noun, const char* plural = "s") {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : plural);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Report& report) {
  std::ostringstream line;  // So that the caller's formatting flags stay as they are.
  line << counted(report.examples, "example") << " in " << counted(report.batches, "batch", "es") << " of "
       << counted(report.shapes, "shape") << ", " << std::fixed << std::setprecision(1)
       << 100 * report.efficiency << "% real tokens";
  for (const char* before = " ("; const auto& [name, sequence] : report.sequences)
    line << std::exchange(before, ", ") << name << " " << 100 * sequence.efficiency << "%";
  if (!report.sequences.empty()) line << ")";
  if (report.repeated_tokens > 0) line << "; repeated " << counted(report.repeated_tokens, "token");
  if (report.removed_padding > 0) line << "; removed " << counted(report.removed_padding, "stored pad token");
  if (report.dropped_examples > 0 || report.dropped_tokens > 0) {
    line << "; dropped " << counted(report.dropped_examples, "example") << ", "
         << counted(report.dropped_tokens, "token");
  }
  if (report.truncated_tokens > 0) line << "; truncated " << counted(report.truncated_tokens, "token");
  if (report.cut_positions > 0)
    line << "; cut away the tokens of " << counted(report.cut_positions, "position");
  if (report.unlabelled_examples > 0) {
    line << "; " << counted(report.unlabelled_examples, "example")
         << (report.unlabelled_examples == 1 ? " has" : " have") << " no label";
  }
  // More would not be read on one line.
  constexpr std::size_t kMostSources = 8;
  for (const auto& [name, source] : report.sources) {
    if (report.sources.size() > kMostSources) break;
    line << "; " << name << ": " << counted(source.tokens, "token") << ", " << std::setprecision(2)
         << source.passes << " passes";
  }
  return out << line.str();
}

}  // namespace snugbatch
