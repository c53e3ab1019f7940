// Command-line flags, and the way that each example program starts and fails.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

namespace examples {

/// Each flag writes to a variable of the caller's, which keeps its value if the flag is absent.
class Flags {
 public:
  Flags(std::string program, std::string purpose);

  void add_switch(const std::string& name, bool& target, const std::string& help);
  void add_text(const std::string& name, const std::string& placeholder, std::string& target,
                const std::string& help);
  void add_number(const std::string& name, std::int64_t& target, const std::string& help,
                  std::int64_t least = 1, std::int64_t most = std::numeric_limits<std::int32_t>::max());

  /// Reads the command line, then prints the help or calls `body`.
  /// @returns the exit status: 2 for bad flags and 1 if `body` throws, each with the cause on stderr.
  int run(int argc, const char* const* argv, const std::function<void()>& body) const;

 private:
  struct Flag {
    std::string name;
    std::string placeholder;  // Empty for a switch.
    std::string help;
    std::function<void(const std::string&)> set;
  };

  void parse(const std::vector<std::string>& arguments) const;
  void print_help() const;

  std::string program_;
  std::string purpose_;
  std::vector<Flag> flags_;
};

}  // namespace examples
