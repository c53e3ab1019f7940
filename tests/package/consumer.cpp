// Runs a loader through the installed interface alone.

#include <exception>
#include <iostream>
#include <snugbatch/snugbatch.hpp>
#include <vector>

namespace {

bool pads_correctly(at::Device device) {
  const std::vector<std::vector<int>> rows = {{1, 2, 3}, {4}};
  const auto corpus = snugbatch::Corpus({{"input_ids", rows}}).to(device);
  snugbatch::Loader loader(corpus, {.batch_size = 2, .shuffle = false}, {.pad_id = 9});

  std::vector<std::int64_t> cells;
  for (const snugbatch::Batch& batch : loader) {
    const at::Tensor ids = batch["input_ids"].cpu();
    cells.insert(cells.end(), ids.data_ptr<std::int64_t>(), ids.data_ptr<std::int64_t>() + ids.numel());
  }
  std::cout << device << ": " << loader.report() << '\n';
  return cells == std::vector<std::int64_t>{4, 9, 9, 1, 2, 3};
}

}  // namespace

// consumer [DEVICE]
int main(int argc, char** argv) {
  try {
    if (pads_correctly(at::Device(argc > 1 ? argv[1] : "cpu"))) return 0;
    std::cerr << "The batch is wrong.\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return 1;
}
