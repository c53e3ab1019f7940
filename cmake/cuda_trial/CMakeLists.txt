# Configures only if snugbatch's kernels can be built. enable_language cannot fail softly, so CudaToolkit.cmake
# runs this project first, in a process of its own.
cmake_minimum_required(VERSION 3.25)
project(cuda_trial LANGUAGES CUDA)

try_compile(built SOURCES ${PROJECT_SOURCE_DIR}/trial.cu COMPILE_DEFINITIONS -std=c++20 OUTPUT_VARIABLE output)
if(NOT built)
  message(NOTICE "${output}")
  message(FATAL_ERROR "trial.cu was not built.")
endif()
