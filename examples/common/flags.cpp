#include "common/flags.hpp"

#include <c10/util/Exception.h>

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace examples {

Flags::Flags(std::string program, std::string purpose)
    : program_(std::move(program)), purpose_(std::move(purpose)) {}

void Flags::add_switch(const std::string& name, bool& target, const std::string& help) {
  flags_.push_back({name, "", help, [&target](const std::string& /*value*/) { target = true; }});
}

void Flags::add_text(const std::string& name, const std::string& placeholder, std::string& target,
                     const std::string& help) {
  flags_.push_back({name, placeholder, help, [&target](const std::string& value) { target = value; }});
}

void Flags::add_number(const std::string& name, std::int64_t& target, const std::string& help,
                       std::int64_t least, std::int64_t most) {
  const auto set = [&target, name, least, most](const std::string& value) {
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, target);
    if (error != std::errc{} || stop != end || target < least || target > most) {
      throw std::invalid_argument(name + " needs a whole number from " + std::to_string(least) + " to " +
                                  std::to_string(most) + ", not '" + value + "'");
    }
  };
  flags_.push_back({name, "N", help, set});
}

void Flags::parse(const std::vector<std::string>& arguments) const {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    const std::size_t equals = argument.find('=');
    const auto flag = std::ranges::find(flags_, argument.substr(0, equals), &Flag::name);
    if (flag == flags_.end()) throw std::invalid_argument("unknown argument '" + argument + "'");

    std::string value;
    const bool is_switch = flag->placeholder.empty();
    if (equals != std::string::npos) {
      if (is_switch) throw std::invalid_argument(flag->name + " takes no value");
      value = argument.substr(equals + 1);
    } else if (!is_switch && i + 1 < arguments.size() && !arguments[i + 1].starts_with("--")) {
      value = arguments[++i];
    }
    if (!is_switch && value.empty()) {
      throw std::invalid_argument(flag->name + " needs a value: " + flag->name + " " + flag->placeholder);
    }
    flag->set(value);
  }
}

void Flags::print_help() const {
  const auto line = [](const std::string& usage, const std::string& help) {
    std::cout << "  " << std::left << std::setw(19) << usage << help << '\n';
  };
  std::cout << "Usage: " << program_ << " [options]\n\n" << purpose_ << "\n\n";
  for (const Flag& flag : flags_) line(flag.name + " " + flag.placeholder, flag.help);
  line("--help", "Show this text.");
}

int Flags::run(int argc, const char* const* argv, const std::function<void()>& body) const {
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  if (std::ranges::any_of(arguments, [](const std::string& a) { return a == "--help" || a == "-h"; })) {
    print_help();
    return 0;
  }
  try {
    parse(arguments);
  } catch (const std::invalid_argument& error) {
    std::cerr << program_ << ": " << error.what() << "; see --help\n";
    return 2;
  }
  try {
    body();
    return 0;
  } catch (const c10::Error& error) {
    std::cerr << program_ << ": " << error.what_without_backtrace() << '\n';
  } catch (const std::exception& error) {
    std::cerr << program_ << ": " << error.what() << '\n';
  }
  return 1;
}

}  // namespace examples
