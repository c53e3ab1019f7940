# Enables CUDA if it is wanted and can be built. Sets SNUGBATCH_WITH_CUDA; with it, defines snugbatch_cudart.
include(${CMAKE_CURRENT_LIST_DIR}/CudaArchitectures.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/CudaToolkit.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Imports.cmake)

# pip hides what a build prints, so the library repeats the reason when it is asked for CUDA.
function(snugbatch_record_no_cuda reason)
  set(folder "${PROJECT_BINARY_DIR}/generated")
  file(CONFIGURE OUTPUT "${folder}/why_no_cuda.inc" CONTENT "R\"reason(@reason@)reason\"\n" @ONLY)
  set_property(SOURCE kernels/cuda/absent.cpp PROPERTY INCLUDE_DIRECTORIES "${folder}")
endfunction()

# If there is a problem: stops, or under AUTO warns and leaves this file.
macro(snugbatch_give_up_on_problem)
  if(snugbatch_problem)
    if(NOT snugbatch_cuda_choice STREQUAL "AUTO")
      message(FATAL_ERROR "SNUGBATCH_CUDA is ${SNUGBATCH_CUDA}, but ${snugbatch_problem}")
    endif()
    message(WARNING "snugbatch: building for the CPU only, because ${snugbatch_problem}\n"
                    "Set SNUGBATCH_CUDA=OFF if that is what you want.")
    snugbatch_record_no_cuda("${snugbatch_problem}")
    return()
  endif()
endmacro()

set(SNUGBATCH_WITH_CUDA OFF)
string(TOUPPER "${SNUGBATCH_CUDA}" snugbatch_cuda_choice)
if(NOT SNUGBATCH_CUDA)
  message(STATUS "snugbatch: CPU backend only, as SNUGBATCH_CUDA is ${SNUGBATCH_CUDA}")
  snugbatch_record_no_cuda("SNUGBATCH_CUDA was ${SNUGBATCH_CUDA}. Set it to ON.")
  return()
endif()

snugbatch_find_nvcc(snugbatch_nvcc snugbatch_problem)
snugbatch_give_up_on_problem()

# A parent's find_package(Torch) turns the architectures off and adds its own, some too old for nvcc 13.
string(REGEX REPLACE "-gencode[ =]+arch=[^ ]+" "" without_gencode "${CMAKE_CUDA_FLAGS}")
if(NOT without_gencode STREQUAL "${CMAKE_CUDA_FLAGS}")
  set(CMAKE_CUDA_FLAGS "${without_gencode}")
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}")
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  snugbatch_default_architectures(CMAKE_CUDA_ARCHITECTURES "${snugbatch_nvcc}" snugbatch_problem)
  snugbatch_give_up_on_problem()
endif()

snugbatch_try_nvcc("${snugbatch_nvcc}" "${CMAKE_CUDA_ARCHITECTURES}" snugbatch_problem)
snugbatch_give_up_on_problem()

if(NOT CMAKE_CUDA_COMPILER)  # Cached only now, so that a build without CUDA looks again next time.
  set(CMAKE_CUDA_COMPILER "${snugbatch_nvcc}" CACHE FILEPATH "CUDA compiler" FORCE)
endif()
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # These know no C++20 flag for nvcc.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
string(APPEND CMAKE_CUDA_FLAGS " -lineinfo")
if(SKBUILD AND NOT CMAKE_CUDA_FLAGS MATCHES "(^| )(--threads|-t)[ =0-9]")
  string(APPEND CMAKE_CUDA_FLAGS " --threads=0")  # A wheel has few files, and several architectures for each.
endif()

set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # We name the shared runtime ourselves, to have the one that Torch has.
string(REGEX MATCH "^[0-9]+" snugbatch_cuda_major "${CMAKE_CUDA_COMPILER_VERSION}")
if(SKBUILD)  # A wheel has its own copy, so that it imports beside any Torch, with or without CUDA.
  find_library(snugbatch_static_cudart cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  if(snugbatch_static_cudart)
    add_library(snugbatch::cudart INTERFACE IMPORTED)
    target_link_libraries(snugbatch::cudart INTERFACE "${snugbatch_static_cudart}" rt ${CMAKE_DL_LIBS})
  else()
    set(snugbatch_problem "libcudart_static.a is not in the CUDA toolkit. Add its folder to CMAKE_LIBRARY_PATH.")
  endif()
else()
  snugbatch_import_cudart(${snugbatch_cuda_major} "${snugbatch_torch_root}"
                          ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  if(NOT TARGET snugbatch::cudart)
    set(snugbatch_problem "libcudart.so.${snugbatch_cuda_major} is neither beside Torch nor in the CUDA toolkit. \
Install it (the package cuda-cudart), or set CUDA_HOME to a toolkit that has it.")
  endif()
endif()
snugbatch_give_up_on_problem()

# For C++ files that call the CUDA runtime, or include Torch's CUDA headers.
add_library(snugbatch_cudart INTERFACE)
target_include_directories(snugbatch_cudart SYSTEM INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}>")
target_link_libraries(snugbatch_cudart INTERFACE snugbatch::cudart)

set(SNUGBATCH_WITH_CUDA ON)
message(STATUS "snugbatch: CUDA ${CMAKE_CUDA_COMPILER_VERSION}, for architectures ${CMAKE_CUDA_ARCHITECTURES}")
