#include "mix/weights.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace snugbatch::detail {

std::vector<double> order_weights(const Weights& weights, const CorpusData& corpus) {
  constexpr std::size_t kShown = 20;
  if (corpus.sources.empty())
    refuse(
        "weights are given, but the corpus has no named sources; join them with concat, each under its name");
  std::set<std::string_view> names;
  for (const NamedSource& source : corpus.sources) names.insert(source.name);
  for (const auto& [name, weight] : weights) {
    if (names.contains(name)) continue;
    refuse("weights names the source '", name, "', but the corpus has ",
           list_names(std::span(corpus.sources).first(std::min(names.size(), kShown))),
           names.size() > kShown ? " and more" : "");
  }
  std::vector<double> ordered;
  for (const NamedSource& source : corpus.sources) {
    const auto found = weights.find(source.name);
    if (found == weights.end())
      refuse("weights lacks the source '", source.name, "'; give it 0 to leave it out");
    ordered.push_back(found->second);
  }
  return ordered;
}

void require_something_to_draw(std::span<const double> weights, std::span<const i64> totals,
                               const CorpusData& corpus, WeighBy unit) {
  if (weights.empty() && std::ranges::max(totals) == 0)
    refuse("epoch_size is set, but there are no ", name_of(unit), " to draw");
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] == 0 || totals[i] > 0) continue;
    refuse("source '", corpus.sources[i].name, "' has the weight ", weights[i], " but no ", name_of(unit),
           corpus.sources[i].size > 0 ? " that the loader would use" : "", "; give it the weight 0");
  }
}

std::vector<u64> make_shares(std::span<const double> weights, const CorpusData& corpus) {
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!std::isfinite(weights[i]) || weights[i] < 0)
      refuse("the weight of source '", corpus.sources[i].name, "' is ", weights[i],
             " but must be a finite number from 0 up");
  }
  const double greatest = std::ranges::max(weights);
  if (greatest == 0) refuse("every source has the weight 0, so there is nothing to draw");
  // Only divisions and sums, which every processor rounds alike.
  double sum = 0;
  for (const double weight : weights) sum += weight / greatest;
  std::vector<u64> shares;
  shares.reserve(weights.size());
  for (const double weight : weights)
    shares.push_back(static_cast<u64>(std::llround(std::ldexp(weight / greatest / sum, kShareBits))));
  return shares;
}

}  // namespace snugbatch::detail
