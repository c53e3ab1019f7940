#pragma once

#include <cstdint>

#include "common/flags.hpp"

namespace examples {

/// How much work a training step is. A field left at 0 takes the program's default for the device.
struct ModelSize {
  std::int64_t batch_size = 0;
  std::int64_t width = 0;
  std::int64_t layers = 0;

  [[nodiscard]] ModelSize or_else(const ModelSize& defaults) const {
    return {.batch_size = batch_size > 0 ? batch_size : defaults.batch_size,
            .width = width > 0 ? width : defaults.width,
            .layers = layers > 0 ? layers : defaults.layers};
  }
};

inline void add_flags(Flags& flags, ModelSize& size) {
  flags.add_number("--batch-size", size.batch_size, "Rows in a batch. The default depends on the device.");
  flags.add_number("--width", size.width, "The model's width, a multiple of 32. Likewise.", 32, 8192);
  flags.add_number("--layers", size.layers, "The model's depth. Likewise.", 1, 128);
}

}  // namespace examples
