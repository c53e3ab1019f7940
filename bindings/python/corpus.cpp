#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "files/folder.hpp"
#include "files/load.hpp"
#include "python/bindings.hpp"
#include "python/runtime.hpp"

namespace snugbatch::python {
namespace {

using detail::ColumnData;
using detail::CorpusData;
using detail::DType;
using detail::Runtime;
using Path = std::filesystem::path;

using RoleNames = std::map<std::string, std::string>;

Roles roles_named(const RoleNames& names) {
  Roles roles;
  for (const auto& [column, name] : names)
    roles[column] = detail::role_named(name, "column '" + column + "'");
  return roles;
}

nb::dict list_roles(const CorpusData& corpus, bool only_declared) {
  const Roles roles = corpus.roles();
  nb::dict names;
  for (const ColumnData& column : corpus.columns) {
    if ((column.declared && !column.role_is_inferred) || !only_declared)
      names[nb::cast(column.name)] = detail::name_of(roles.at(column.name));
  }
  return names;
}

std::optional<std::string_view> role_suggested_by(std::string_view name) {
  const std::optional<Role> role = detail::role_suggested_by(name);
  return role ? std::optional(detail::name_of(*role)) : std::nullopt;
}

CorpusData with_roles(const CorpusData& corpus, const RoleNames& roles) {
  return detail::with_roles(corpus, roles_named(roles), make_runtime);
}

// The int64 values and offsets of a list of lists of plain integers, which is what tokenizers give. None for
// anything else. Arrow takes several times as long, and is left the rest.
nb::object join_lists(nb::handle rows) {
  if (!PyList_CheckExact(rows.ptr()) || PyList_Size(rows.ptr()) == 0) return nb::none();
  std::vector<std::int64_t> offsets = {0};
  for (const nb::handle row : nb::borrow<nb::list>(rows)) {
    if (!PyList_CheckExact(row.ptr())) return nb::none();
    offsets.push_back(offsets.back() + PyList_Size(row.ptr()));
  }
  const auto make_bytes = [](const void* from, std::size_t count) {
    return nb::bytes(from, count * sizeof(std::int64_t));
  };
  const nb::bytes values = make_bytes(nullptr, static_cast<std::size_t>(offsets.back()));
  char* next = PyBytes_AsString(values.ptr());
  for (std::size_t row = 0; row + 1 < offsets.size(); ++row) {
    PyObject* list = PyList_GetItem(rows.ptr(), static_cast<Py_ssize_t>(row));
    for (Py_ssize_t i = 0; i < offsets[row + 1] - offsets[row]; ++i, next += sizeof(std::int64_t)) {
      PyObject* item = PyList_GetItem(list, i);
      int overflow = 0;
      const bool is_plain = PyLong_CheckExact(item);
      const std::int64_t value = is_plain ? PyLong_AsLongLongAndOverflow(item, &overflow) : 0;
      if (!is_plain || overflow != 0) return nb::none();
      std::memcpy(next, &value, sizeof(value));
    }
  }
  return nb::make_tuple(values, make_bytes(offsets.data(), offsets.size()));
}

CorpusData ingest(const nb::list& columns, const nb::dict& roles, nb::handle place) {
  const std::vector<detail::RawColumn> raw = raw_columns(columns, roles);
  return work_at(place, [&](Runtime& runtime) { return make_corpus(raw, runtime); });
}

CorpusData load(const Path& path, std::optional<std::int64_t> end_of_text_id,
                std::optional<std::uint8_t> dtype, const std::optional<Path>& cache, nb::handle host) {
  const auto type = dtype ? std::optional(static_cast<DType>(*dtype)) : std::nullopt;
  return work_at(host, [&](Runtime& runtime) {
    return load_corpus(path, end_of_text_id, type, cache.value_or(Path()), runtime);
  });
}

CorpusData of_lengths(nb::handle lengths, nb::handle place) {
  const detail::RawArray raw = raw_array(lengths);
  return work_at(place, [&](Runtime& runtime) { return make_corpus_of_lengths(raw, runtime); });
}

CorpusData concat(const std::vector<const CorpusData*>& corpora) {
  return concat_corpora(corpora, make_runtime);
}

using SourceSizes = std::vector<std::pair<std::string, std::int64_t>>;

SourceSizes list_sources(const CorpusData& corpus) {
  SourceSizes sizes;
  for (const auto& [name, size] : corpus.sources) sizes.emplace_back(name, size);
  return sizes;
}

CorpusData with_sources(const CorpusData& corpus, const SourceSizes& sizes) {
  std::vector<detail::NamedSource> sources;
  for (const auto& [name, size] : sizes) sources.push_back({name, size});
  return detail::with_sources(corpus, std::move(sources));
}

CorpusData copy_to(const CorpusData& corpus, bool cuda, int index) {
  return copy_corpus(corpus, {cuda, index}, make_runtime);
}

nb::object lengths(const CorpusData& corpus, std::string_view name) {
  const nb::object place = place_of(corpus.device);
  const auto result = work_at(place, [&](Runtime& runtime) { return column_lengths(corpus, name, runtime); });
  return TensorMaker(place).wrap(result, DType::int64, std::array{corpus.size});
}

// Copies of (name, dtype, trailing shape, values, offsets or None), of a merged corpus on the host.
nb::list export_columns(const CorpusData& corpus) {
  const auto copy = [](const detail::Buffer& from, std::int64_t count, DType dtype) {
    return nb::bytes(from.data, static_cast<std::size_t>(count) * size_of(dtype));
  };
  nb::list columns;
  for (const ColumnData& column : corpus.columns) {
    columns.append(nb::make_tuple(
        column.name, static_cast<int>(column.dtype()), column.trailing_shape,
        copy(column.shards.front().values, column.count, column.dtype()),
        column.ragged ? nb::object(copy(column.offsets, corpus.size + 1, DType::int64)) : nb::none()));
  }
  return columns;
}

}  // namespace

std::vector<detail::RawColumn> raw_columns(const nb::list& columns, const nb::dict& roles) {
  std::vector<detail::RawColumn> raw;
  for (const nb::handle column : columns) {
    raw.push_back({.name = nb::cast<std::string>(column[0]), .values = raw_array(column[1])});
    if (const nb::object offsets = column[2]; !offsets.is_none()) raw.back().bounds = raw_array(offsets);
    if (nb::len(column) > 3) raw.back().width = nb::cast<std::int64_t>(column[3]);
  }
  declare(raw, roles_named(nb::cast<RoleNames>(roles)));
  return raw;
}

void bind_corpus(nb::module_& module) {
  constexpr nb::call_guard<nb::gil_scoped_release> kUnlocked;
  nb::class_<CorpusData>(module, "Corpus")
      .def_ro("size", &CorpusData::size)
      .def("nbytes", &CorpusData::bytes)
      .def("names", &CorpusData::names)
      .def("place", [](const CorpusData& corpus) { return place_of(corpus.device); })
      .def("select", detail::select_columns)
      .def("warn_of_lost_masks", detail::warn_of_lost_masks)
      .def("rename", detail::rename_columns)
      .def("with_roles", with_roles, kUnlocked)
      .def("roles", list_roles)
      .def("sources", list_sources)
      .def("with_sources", with_sources)
      .def("lengths", lengths)
      .def("kind_of", [](const CorpusData& corpus,
                         std::string_view name) { return describe_kind(corpus.at(name, "kind_of")); })
      .def("value_range", &CorpusData::value_range)
      .def("narrowed_nbytes", &CorpusData::narrowed_bytes)
      .def_rw("label_names", &CorpusData::label_names)
      .def("to", copy_to, kUnlocked)
      .def("export_columns", export_columns)
      .def("save", detail::write_folder, kUnlocked);
  module.attr("LABEL_NAMES_FILE") = detail::kLabelNamesFile;
  module.def("check_destination", detail::check_destination);
  module.def("role_suggested_by", role_suggested_by);
  module.def("join_lists", join_lists, nb::arg().none());
  module.def("ingest", ingest);
  module.def("load", load, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("of_lengths", of_lengths);
  module.def("concat", concat, kUnlocked);
}

}  // namespace snugbatch::python
