# Finds out whether this machine can build the kernels, without stopping if it cannot. Each function sets
# `problem` to the cause and a remedy, or to "".

# Sets `out` to the nvcc that enable_language would take.
function(snugbatch_find_nvcc out problem)
  set(${problem} "" PARENT_SCOPE)
  set(oldest 12.6)  # For CUB's TransformReduce, and a cudaLaunchKernel that takes a function pointer.
  set(remedy "Install CUDA ${oldest} or newer, and put its nvcc on PATH or name it in CUDACXX.")

  if(CMAKE_CUDA_COMPILER)
    set(name "${CMAKE_CUDA_COMPILER}")
    set(remedy "Set CMAKE_CUDA_COMPILER to the nvcc of CUDA ${oldest} or newer.")
  elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
    separate_arguments(name UNIX_COMMAND "$ENV{CUDACXX}")
    set(remedy "Set CUDACXX to the nvcc of CUDA ${oldest} or newer.")
  else()
    set(name nvcc)
  endif()
  list(GET name 0 name)
  find_program(snugbatch_found_nvcc "${name}" NO_CACHE PATHS "$ENV{CUDA_PATH}/bin")
  if(NOT snugbatch_found_nvcc)
    set(${problem} "${name} was not found. ${remedy}" PARENT_SCOPE)
    return()
  endif()

  execute_process(COMMAND "${snugbatch_found_nvcc}" --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "Cuda compilation tools, release ([0-9]+\\.[0-9]+)")
    set(${problem} "${snugbatch_found_nvcc} is not a working nvcc. ${remedy}" PARENT_SCOPE)
  elseif(CMAKE_MATCH_1 VERSION_LESS oldest)
    set(${problem} "${snugbatch_found_nvcc} is version ${CMAKE_MATCH_1}, older than ${oldest}. ${remedy}" PARENT_SCOPE)
  endif()
  set(${out} "${snugbatch_found_nvcc}" PARENT_SCOPE)
endfunction()

# Sets `out` to the cause and remedy that a failed trial's output shows.
function(snugbatch_explain_trial out nvcc output)
  string(REGEX REPLACE "\n  ([^ ])" " \\1" output "${output}")  # CMake wraps the compiler's lines.
  if(output MATCHES "[^\n]*(error ?:|fatal +:|cannot find|No such file)[^\n]*")
    set(error "${CMAKE_MATCH_0}")
  else()  # CMake itself refused a setting.
    string(REGEX MATCH "CMake Error[^\n]*\\(message\\):(.*)Call Stack" error "${output}")
    set(error "${CMAKE_MATCH_1}")
  endif()
  string(REGEX REPLACE "[ \n]+" " " error "${error}")
  string(REGEX REPLACE "^.*(error ?:|fatal +:)( #error( --)?)?" "" error "${error}")
  string(STRIP "${error}" error)

  if(error MATCHES "architecture|ARCHITECTURES")
    set(remedy "Unset CUDAARCHS and CMAKE_CUDA_ARCHITECTURES, or give numbers from 70 on that \
`nvcc --list-gpu-code` prints, as in \"80;90\".")
  elseif(error MATCHES "host compiler|unsupported (GNU|clang)|CUDAHOSTCXX|gcc: No such file")
    set(remedy "Set CUDAHOSTCXX to a C++20 compiler that this nvcc accepts, such as g++-12.")
  elseif(error MATCHES "cub/|thrust/|cuda/std|nv/target")
    set(remedy "Install the toolkit's CCCL headers (the package cuda-cccl).")
  elseif(error MATCHES "cudart|cudadevrt|cuda_runtime")
    set(remedy "Install the CUDA runtime's headers and static libraries (cuda-cudart-dev, and with conda \
cuda-cudart-static).")
  else()
    set(remedy "Check CUDAFLAGS and CUDAHOSTCXX, or install a whole CUDA toolkit and name its nvcc in CUDACXX.")
  endif()
  set(${out} "${nvcc} could not build a trial program (${error}). ${remedy}" PARENT_SCOPE)
endfunction()

# Builds cuda_trial/ with the settings that the kernels would get.
function(snugbatch_try_nvcc nvcc architectures problem)
  set(${problem} "" PARENT_SCOPE)
  set(CMAKE_CUDA_COMPILER "${nvcc}")
  set(CMAKE_CUDA_ARCHITECTURES "${architectures}")
  set(settings "")
  foreach(name IN ITEMS CUDA_COMPILER CUDA_ARCHITECTURES CUDA_HOST_COMPILER CUDA_FLAGS MAKE_PROGRAM TOOLCHAIN_FILE)
    if(CMAKE_${name})
      string(APPEND settings "set(CMAKE_${name} [==[${CMAKE_${name}}]==] CACHE STRING \"\")\n")
    endif()
  endforeach()
  # Only success is remembered, so that a mended toolkit is noticed.
  string(SHA1 digest "${settings} $ENV{CUDAHOSTCXX} $ENV{CUDAFLAGS}")
  if(digest IN_LIST SNUGBATCH_PASSED_CUDA_TRIALS)
    return()
  endif()

  set(work "${PROJECT_BINARY_DIR}/cuda_trial")
  file(REMOVE_RECURSE "${work}")
  file(WRITE "${work}/settings.cmake" "${settings}")
  execute_process(  # In English, since the errors are read.
    COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${CMAKE_COMMAND} -S "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cuda_trial"
            -B "${work}" -G "${CMAKE_GENERATOR}" -C "${work}/settings.cmake"
    RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
  file(WRITE "${work}/output.log" "${output}")
  if(failed)
    message(STATUS "snugbatch: the CUDA trial failed; its output is in ${work}/output.log")
    snugbatch_explain_trial(explanation "${nvcc}" "${output}")
    set(${problem} "${explanation}" PARENT_SCOPE)
  else()
    set(SNUGBATCH_PASSED_CUDA_TRIALS ${SNUGBATCH_PASSED_CUDA_TRIALS} ${digest} CACHE INTERNAL "")
  endif()
endfunction()
