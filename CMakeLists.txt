cmake_minimum_required(VERSION 3.25)
project(snugbatch VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "Length-aware batching on the GPU for LibTorch")

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Warnings.cmake)
if(SNUGBATCH_TORCH AND NOT SKBUILD)  # A wheel reaches Torch through Python.
  include(cmake/Torch.cmake)
endif()
include(cmake/Cuda.cmake)
find_package(Threads REQUIRED)

# The core: every algorithm, on both backends, with no Torch.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS kernels/*.cpp)
if(SNUGBATCH_WITH_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS kernels/cuda/*.cu)
  list(REMOVE_ITEM core_sources ${PROJECT_SOURCE_DIR}/kernels/cuda/absent.cpp)
  list(APPEND core_sources ${cuda_sources})
endif()
# Each objective's header is included for it, so that registering one takes a single line.
file(GLOB objectives CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/kernels kernels/objectives/*.hpp)
list(REMOVE_ITEM objectives objectives/registry.hpp)
list(TRANSFORM objectives REPLACE ".+" "#include \"\\0\"\n")
string(JOIN "" objectives ${objectives})
file(CONFIGURE OUTPUT generated/objective_headers.inc CONTENT "${objectives}" @ONLY)
set(SNUGBATCH_CORE_INCLUDES ${PROJECT_SOURCE_DIR}/kernels ${PROJECT_BINARY_DIR}/generated)
add_library(snugbatch_core STATIC ${core_sources})
target_include_directories(snugbatch_core PRIVATE ${SNUGBATCH_CORE_INCLUDES})
target_link_libraries(snugbatch_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Fused multiply-adds round differently, and batches must be the same bits on every machine.
target_compile_options(snugbatch_core PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>
  $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-ffp-contract=off --fmad=false>)
if(SNUGBATCH_WITH_CUDA)
  target_link_libraries(snugbatch_core PRIVATE $<BUILD_INTERFACE:snugbatch_cudart> snugbatch::cudart)
endif()

# Readers and writers, also with no Torch.
file(GLOB file_sources CONFIGURE_DEPENDS bindings/files/*.cpp)
add_library(snugbatch_files STATIC ${file_sources})
target_include_directories(snugbatch_files PRIVATE bindings)
target_link_libraries(snugbatch_files PUBLIC snugbatch_core)
set(parts core files)

# The LibTorch face, which is what programs link.
if(SNUGBATCH_TORCH AND NOT SKBUILD)
  file(GLOB torch_sources CONFIGURE_DEPENDS bindings/torch/*.cpp)
  add_library(snugbatch_torch STATIC ${torch_sources})
  add_library(snugbatch::torch ALIAS snugbatch_torch)
  target_include_directories(snugbatch_torch PRIVATE bindings)
  target_link_libraries(snugbatch_torch PUBLIC snugbatch_files snugbatch::libtorch)
  if(SNUGBATCH_WITH_CUDA)  # Torch's CUDA headers, such as for graphs, include the toolkit's.
    target_link_libraries(snugbatch_torch INTERFACE $<BUILD_INTERFACE:snugbatch_cudart>)
  endif()
  list(APPEND parts torch)
endif()

foreach(part IN LISTS parts)
  set_target_properties(snugbatch_${part} PROPERTIES EXPORT_NAME ${part} POSITION_INDEPENDENT_CODE ON)
  target_compile_features(snugbatch_${part} PUBLIC cxx_std_20)
  target_include_directories(snugbatch_${part} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  snugbatch_warnings(snugbatch_${part})
endforeach()

if(SKBUILD)
  add_subdirectory(bindings/python)
  return()
endif()

if(SNUGBATCH_BUILD_TESTS)
  enable_testing()
  include(cmake/GoogleTestLibrary.cmake)
  add_subdirectory(tests/core)
endif()

if(NOT SNUGBATCH_TORCH)
  return()
endif()

if(SNUGBATCH_INSTALL)
  include(cmake/Install.cmake)
endif()

if(SNUGBATCH_BUILD_EXAMPLES)
  add_subdirectory(examples)
  if(PROJECT_IS_TOP_LEVEL)
    add_custom_target(demo COMMAND train_classifier USES_TERMINAL)
  endif()
endif()

if(SNUGBATCH_BUILD_TESTS)
  add_subdirectory(tests)
  if(SNUGBATCH_TEST_PYTHON)
    include(cmake/PythonEnvironment.cmake)
    add_subdirectory(bindings/python)
    add_subdirectory(tests/python)
  endif()
endif()

if(SNUGBATCH_BUILD_BENCHMARKS)
  include(cmake/BenchmarkLibrary.cmake)
  add_subdirectory(bench)
endif()
