// Megatron's blending rule, written from its description: each sample goes to the source that is furthest
// behind.
#include <algorithm>
#include <cstdint>
#include <vector>

extern "C" void blend(const double* weights, std::int32_t sources, std::int64_t samples, std::int16_t* chosen,
                      std::int64_t* index_in_source) {
  std::vector<std::int64_t> given(sources);
  for (std::int64_t i = 0; i < samples; ++i) {
    const auto so_far = static_cast<double>(std::max<std::int64_t>(i, 1));
    const auto behind = [&](std::int32_t source) {
      return (weights[source] * so_far) - static_cast<double>(given[source]);
    };
    std::int32_t best = 0;
    double most = behind(0);
    for (std::int32_t source = 1; source < sources; ++source) {
      if (const double own = behind(source); own > most) {
        most = own;
        best = source;
      }
    }
    chosen[i] = static_cast<std::int16_t>(best);
    index_in_source[i] = given[best]++;
  }
}
