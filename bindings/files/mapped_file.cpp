#include "files/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <system_error>
#include <utility>

namespace snugbatch::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

[[noreturn]] void refuse_with_errno(const char* verb) {
  const int error = errno;
  throw std::invalid_argument(std::string("cannot be ") + verb + ": " +
                              std::generic_category().message(error));
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuse_with_errno("opened");
  const auto close = [](const int* open_file) { ::close(*open_file); };
  const std::unique_ptr<const int, decltype(close)> closer(&descriptor, close);  // The map outlives it.

  struct stat status{};
  if (::fstat(descriptor, &status) != 0) refuse_with_errno("read");
  if (S_ISDIR(status.st_mode)) throw std::invalid_argument("is a folder, not a file");
  if (!S_ISREG(status.st_mode)) throw std::invalid_argument("is not a regular file");
  size_ = static_cast<std::size_t>(status.st_size);
  // Unlike the time of modification, that of change cannot be set back by copying with `cp -p`.
  identity_ = std::filesystem::absolute(path).lexically_normal().string() + ", " + std::to_string(size_) +
              " bytes, changed at " + std::to_string(status.st_ctim.tv_sec) + " s " +
              std::to_string(status.st_ctim.tv_nsec) + " ns";
  if (size_ == 0) return;
  start_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start_ == MAP_FAILED) refuse_with_errno("mapped");
}

MappedFile::~MappedFile() {
  if (start_ != nullptr) ::munmap(start_, size_);
}

RawArray immutable_array(DType dtype, std::vector<std::int64_t> shape, std::shared_ptr<const void> data,
                         std::string identity) {
  std::size_t bytes = size_of(dtype);
  for (const std::int64_t size : shape) bytes *= static_cast<std::size_t>(size);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a corpus never writes to its columns.
  void* first = const_cast<void*>(data.get());
  return {dtype, std::move(shape), {std::move(data), first, bytes}, true, std::move(identity)};
}

RawArray map_bare_values(const std::filesystem::path& path, DType dtype) {
  const auto file = reading(path, [&] { return std::make_shared<const MappedFile>(path); });
  const std::size_t bytes = file->bytes().size();
  if (bytes % size_of(dtype) != 0) {
    refuse_path(path, "has " + std::to_string(bytes) + " bytes, which is not a whole number of " +
                          std::string(name_of(dtype)) + " tokens");
  }
  return immutable_array(dtype, {static_cast<std::int64_t>(bytes / size_of(dtype))},
                         {file, file->bytes().data()}, file->identity());
}

}  // namespace snugbatch::detail
