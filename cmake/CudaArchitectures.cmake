# Chooses the GPUs to compile for, where the user has not.

# Sets `out` to the architectures that both nvcc and the kernels support, oldest first.
function(snugbatch_known_architectures out nvcc)
  execute_process(COMMAND "${nvcc}" --list-gpu-code OUTPUT_VARIABLE listing ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+" known "${listing}")
  list(FILTER known EXCLUDE REGEX "^[1-6].$")  # The kernels need 70.
  list(SORT known COMPARE NATURAL)
  set(${out} "${known}" PARENT_SCOPE)
endfunction()

# Sets `out` to the architectures of this machine's GPUs.
function(snugbatch_present_architectures out)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities RESULT_VARIABLE failed ERROR_QUIET)
  set(present "")
  if(NOT failed)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${capabilities}")
    list(TRANSFORM present REPLACE "\\." "")
    list(REMOVE_DUPLICATES present)
  endif()
  set(${out} "${present}" PARENT_SCOPE)
endfunction()

# A wheel may be installed anywhere. Machine code also serves the later GPUs of its generation (80 serves 86 and
# 89), and the newest architecture's PTX serves later generations.
function(snugbatch_wheel_architectures out known local)
  set(wanted 70 75 80 90 100 120 ${local})
  set(chosen "")
  foreach(architecture IN LISTS known)
    if(architecture IN_LIST wanted)
      list(APPEND chosen ${architecture})
    endif()
  endforeach()
  list(POP_BACK chosen newest)
  list(TRANSFORM chosen APPEND -real)
  set(${out} ${chosen} ${newest} PARENT_SCOPE)
endfunction()

# Sets `out` to a value for CMAKE_CUDA_ARCHITECTURES, and `problem` to why no GPU here could run it, or to "".
function(snugbatch_default_architectures out nvcc problem)
  set(${problem} "" PARENT_SCOPE)
  snugbatch_known_architectures(known "${nvcc}")
  if(NOT known)
    set(${problem} "`${nvcc} --list-gpu-code` lists no GPU. Name a working nvcc in CUDACXX." PARENT_SCOPE)
    return()
  endif()
  snugbatch_present_architectures(present)

  # A GPU that is newer than nvcc runs the PTX of the nearest architecture before it.
  set(local "")
  set(too_old "")
  foreach(gpu IN LISTS present)
    set(nearest "")
    foreach(architecture IN LISTS known)
      if(architecture LESS_EQUAL gpu)
        set(nearest ${architecture})
      endif()
    endforeach()
    if(nearest)
      list(APPEND local ${nearest})
    else()
      set(too_old ${gpu})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES local)

  if(too_old)
    string(REGEX REPLACE "(.)$" ".\\1" capability ${too_old})
    if(too_old LESS 70)
      set(text "this machine has a GPU of compute capability ${capability}, and the kernels need 7.0. \
Set CUDAARCHS to build for another machine.")
    else()
      set(text "this machine has a GPU of compute capability ${capability}, which ${nvcc} no longer supports. \
Name the nvcc of CUDA 12.6 to 12.9 in CUDACXX, or set CUDAARCHS to build for another machine.")
    endif()
    if(NOT local)
      set(${problem} "${text}" PARENT_SCOPE)
      return()
    endif()
    message(WARNING "snugbatch: only the newer GPUs will work, because ${text}")
  endif()

  if(SKBUILD)
    snugbatch_wheel_architectures(chosen "${known}" "${local}")
  elseif(local)
    set(chosen ${local})
  else()
    set(chosen 75-virtual)  # Quick to compile, and the driver translates it for any newer GPU.
  endif()
  set(${out} "${chosen}" PARENT_SCOPE)
endfunction()
