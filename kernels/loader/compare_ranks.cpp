// Ranks never talk while they batch. Each plans the whole epoch and takes its share, so they must agree.
#include <map>
#include <sstream>

#include "common/errors.hpp"
#include "loader/compare_ranks.hpp"

namespace snugbatch::detail {
namespace {

Fingerprint parse(const std::string& description, std::size_t process) {
  Fingerprint entries;
  std::istringstream lines(description);
  for (std::string name, value; std::getline(lines, name, '\t') && std::getline(lines, value);)
    entries[name] = value;
  if (!entries.contains("rank") || !entries.contains("world_size"))
    refuse("check_ranks got back something other than a loader's description from process ", process);
  return entries;
}

// For each entry, the first process that differs from process 0.
std::string list_differences(const std::vector<Fingerprint>& all) {
  Fingerprint names;
  for (const Fingerprint& each : all) names.insert(each.begin(), each.end());
  names.erase("rank");
  names.erase("context_rank");
  std::string differences;
  for (const auto& [name, ignored] : names) {
    const std::string first = value_in(all.front(), name);
    for (std::size_t i = 1; i < all.size(); ++i) {
      if (value_in(all[i], name) == first) continue;
      differences +=
          text("; ", name, " is ", first, " on process 0 but ", value_in(all[i], name), " on process ", i);
      break;
    }
  }
  return differences;
}

// Several processes may share a rank, as under tensor parallelism, if every rank has as many.
void check_coverage(const std::vector<Fingerprint>& all) {
  std::map<std::string, std::size_t> holders;
  for (const Fingerprint& each : all) ++holders[each.at("rank")];
  const std::size_t world_size = std::stoul(all.front().at("world_size"));
  for (std::size_t rank = 0; rank < world_size; ++rank) {
    const std::size_t count = holders[std::to_string(rank)];
    if (count * world_size == all.size()) continue;
    refuse("world_size is ", world_size, ", but ", count, " of the ", all.size(), " processes have rank ",
           rank,
           ", so some examples would be missed or repeated; give each process its own rank, and their number "
           "as world_size");
  }
}

void check_context_coverage(const std::vector<Fingerprint>& all) {
  if (!all.front().contains("context_size")) return;
  std::map<std::pair<std::string, std::string>, std::size_t> holders;
  for (const Fingerprint& each : all) ++holders[{each.at("rank"), value_in(each, "context_rank")}];
  const std::size_t context_size = std::stoul(all.front().at("context_size"));
  for (const auto& [ranks, count] : holders) {
    if (count * context_size * std::stoul(all.front().at("world_size")) == all.size()) continue;
    refuse("context_size is ", context_size, ", but ", count, " of the ", all.size(), " processes have rank ",
           ranks.first, " and context_rank ", ranks.second,
           ", so some tokens would be missed or repeated; give the processes that share examples the same "
           "rank, that of their data-parallel group, and each a context_rank of its own");
  }
}

}  // namespace

std::string write_description(const Fingerprint& entries) {
  std::string description;
  for (const auto& [name, value] : entries) description += text(name, '\t', value, '\n');
  return description;
}

void compare_ranks(const std::vector<std::string>& descriptions) {
  if (descriptions.empty()) refuse("check_ranks got back no process's description");
  std::vector<Fingerprint> all;
  all.reserve(descriptions.size());
  for (const std::string& each : descriptions) all.push_back(parse(each, all.size()));
  if (const std::string differences = list_differences(all); !differences.empty()) {
    refuse("the ranks' loaders differ, so some examples would be missed or repeated", differences,
           ". Give every rank the whole corpus, and the same options, seed and state: a loader takes its own "
           "share");
  }
  check_coverage(all);
  check_context_coverage(all);
}

}  // namespace snugbatch::detail
