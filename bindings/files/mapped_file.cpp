#include "files/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <bit>
#include <cerrno>
#include <system_error>
#include <utility>

#include "files/descriptor.hpp"
#include "snugbatch/detail/cached_offsets.hpp"

namespace snugbatch::detail {

static_assert(std::endian::native == std::endian::little);

MappedFile map_file(const std::filesystem::path& path) { return map_file_at(AT_FDCWD, path, path); }

MappedFile map_file_at(int folder, const std::filesystem::path& name, const std::filesystem::path& path) {
  const auto refuse_with_errno = [&](const char* verb) {
    refuse_path(path, "cannot be ", verb, ": ", std::generic_category().message(errno));
  };
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor descriptor(::openat(folder, name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!descriptor.is_open()) refuse_with_errno("opened");

  struct stat status{};
  if (::fstat(descriptor.number(), &status) != 0) refuse_with_errno("read");
  if (S_ISDIR(status.st_mode)) refuse_path(path, "is a folder, not a file");
  if (!S_ISREG(status.st_mode)) refuse_path(path, "is not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  MappedFile file;
  file.path = path;
  // `cp -p` can set a file's time of modification back, but not its time of change. That clock ticks slowly,
  // so only the inode number may tell a file from the one that it replaced.
  file.identity = std::filesystem::absolute(path).lexically_normal().string() + ", inode " +
                  std::to_string(status.st_ino) + ", " + std::to_string(size) + " bytes, changed at " +
                  std::to_string(status.st_ctim.tv_sec) + " s " + std::to_string(status.st_ctim.tv_nsec) +
                  " ns";
  if (size == 0) return file;
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor.number(), 0);
  if (start == MAP_FAILED && errno == ENOMEM) {
    refuse_path(path,
                "cannot be mapped: this process has too many files mapped, or too little address space; ",
                "use fewer files, or raise vm.max_map_count or `ulimit -v`");
  }
  if (start == MAP_FAILED) refuse_with_errno("mapped");
  file.mapping = std::shared_ptr<void>(start, [size](void* mapping) { ::munmap(mapping, size); });
  file.bytes = {static_cast<const char*>(start), size};
  return file;
}

RawArray immutable_array(DType dtype, std::vector<std::int64_t> shape, std::shared_ptr<const void> data,
                         std::string identity) {
  std::size_t bytes = size_of(dtype);
  for (const std::int64_t size : shape) bytes *= static_cast<std::size_t>(size);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a corpus never writes to its columns.
  void* first = const_cast<void*>(data.get());
  return {dtype, std::move(shape), {std::move(data), first, bytes}, true, std::move(identity)};
}

RawArray bare_values(const MappedFile& file, DType dtype, std::size_t header) {
  const std::string_view bytes = file.bytes.substr(header);
  if (bytes.size() % size_of(dtype) != 0) {
    refuse_path(file.path, "has ", bytes.size(), " bytes, which is not a whole number of ", name_of(dtype),
                " tokens");
  }
  return immutable_array(dtype, {static_cast<std::int64_t>(bytes.size() / size_of(dtype))},
                         {file.mapping, bytes.data()}, file.identity);
}

RawColumn token_column(const std::filesystem::path& path, RawArray tokens, const ScanCache* cache,
                       std::string identity, const std::function<std::vector<std::int64_t>()>& find_offsets) {
  Buffer offsets;
  if (const auto known = recall_offsets(cache, identity, tokens.shape.front())) {
    offsets = known->buffer;
  } else {
    const auto owner = std::make_shared<std::vector<std::int64_t>>(find_offsets());
    offsets = {owner, owner->data(), owner->size() * sizeof(std::int64_t)};
  }
  const auto count = static_cast<std::int64_t>(offsets.bytes / sizeof(std::int64_t));
  return {
      .name = "input_ids",
      .values = std::move(tokens),
      .bounds = immutable_array(DType::int64, {count}, {offsets.owner, offsets.data}, std::move(identity)),
      .file = path.string()};
}

}  // namespace snugbatch::detail
