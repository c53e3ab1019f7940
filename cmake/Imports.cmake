# Finds LibTorch and the CUDA runtime, and wraps them in imported targets. The installed package uses this too.
#
# find_package(Torch) is avoided: it fails for a CUDA Torch without a toolkit, and its architecture flags
# break nvcc 13 on a machine without a GPU.

# Sets `out` to the folder of the Torch headers under `root`. Conda keeps those of a wheel in its prefix.
function(snugbatch_torch_headers out root)
  set(${out} "" PARENT_SCOPE)
  foreach(folder IN ITEMS "${root}/include" "${root}/../../../../include")
    if(EXISTS "${folder}/ATen/ATen.h")
      get_filename_component(folder "${folder}" ABSOLUTE)
      set(${out} "${folder}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# Sets `out` to the major.minor version of the Torch under `root`, or to "" if there is none.
function(snugbatch_torch_version out root)
  set(${out} "" PARENT_SCOPE)
  snugbatch_torch_headers(headers "${root}")
  if(NOT headers OR NOT EXISTS "${root}/lib/libtorch.so")
    return()
  endif()
  foreach(header IN ITEMS torch/headeronly/version.h torch/csrc/api/include/torch/version.h)
    if(EXISTS "${headers}/${header}")
      file(READ "${headers}/${header}" text)
      if(text MATCHES "define TORCH_VERSION_MAJOR ([0-9]+).*define TORCH_VERSION_MINOR ([0-9]+)")
        set(${out} "${CMAKE_MATCH_1}.${CMAKE_MATCH_2}" PARENT_SCOPE)
        return()
      endif()
    endif()
  endforeach()
endfunction()

# Sets `out` to the root of the Torch that the project has chosen, through its `torch` target or
# SNUGBATCH_TORCH_ROOT, or else to "".
function(snugbatch_chosen_torch out)
  if(TARGET torch)
    get_target_property(library torch LOCATION)
    get_filename_component(root "${library}/../.." ABSOLUTE)
  elseif(SNUGBATCH_TORCH_ROOT)
    set(root "${SNUGBATCH_TORCH_ROOT}")
  else()
    set(root "$ENV{SNUGBATCH_TORCH_ROOT}")
  endif()
  set(${out} "${root}" PARENT_SCOPE)
endfunction()

# Sets `out` to the places where a Torch may be: CMAKE_PREFIX_PATH, then python3's packages.
function(snugbatch_torch_candidates out)
  cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST from_environment)
  set(roots ${CMAKE_PREFIX_PATH} ${from_environment})
  list(TRANSFORM roots REPLACE "/share/cmake/?$" "")  # The form that torch.utils.cmake_prefix_path has.
  execute_process(  # Importing Torch would take seconds.
    COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE from_python OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${out} ${roots} ${from_python} PARENT_SCOPE)
endfunction()

# Defines snugbatch::libtorch.
function(snugbatch_import_torch root)
  add_library(snugbatch::libtorch INTERFACE IMPORTED GLOBAL)
  # The linker would check Torch against the system's NCCL, cuDNN and libstdc++ instead of its own.
  target_link_options(snugbatch::libtorch INTERFACE LINKER:--allow-shlib-undefined)
  if(TARGET torch)
    target_link_libraries(snugbatch::libtorch INTERFACE torch)
    return()
  endif()

  snugbatch_torch_headers(headers "${root}")
  target_include_directories(snugbatch::libtorch INTERFACE "${headers}" "${headers}/torch/csrc/api/include")
  # No symbol comes from libtorch.so, but it loads Torch's CUDA backend, so the linker must not drop it.
  target_link_libraries(snugbatch::libtorch INTERFACE "${root}/lib/libtorch_cpu.so" "${root}/lib/libc10.so"
    "-Wl,--push-state,--no-as-needed,\"${root}/lib/libtorch.so\",--pop-state")
  if(EXISTS "${root}/lib/libtorch_cuda.so")  # For programs that use CUDA graphs or streams.
    target_link_libraries(snugbatch::libtorch INTERFACE "${root}/lib/libtorch_cuda.so" "${root}/lib/libc10_cuda.so")
  endif()
endfunction()

# Defines snugbatch::cudart, if the shared CUDA runtime of this major version is found. A process loads one
# copy, so Torch's is preferred: it may be newer than the toolkit's. Further arguments are more folders.
function(snugbatch_import_cudart major torch_root)
  set(parents_choice "")
  if(TARGET torch AND TARGET CUDA::cudart)  # find_package(Torch) links the toolkit's copy.
    get_target_property(library CUDA::cudart LOCATION)
    get_filename_component(parents_choice "${library}" DIRECTORY)
  endif()
  find_file(snugbatch_cudart_file libcudart.so.${major} NO_CACHE NO_DEFAULT_PATH
    PATHS ${parents_choice} "${torch_root}/../nvidia/cu${major}/lib" "${torch_root}/../nvidia/cuda_runtime/lib"
          "${torch_root}/lib" ${ARGN} "$ENV{CUDA_HOME}/lib64" /usr/local/cuda/lib64
          /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
  if(snugbatch_cudart_file)
    add_library(snugbatch::cudart SHARED IMPORTED GLOBAL)
    set_target_properties(snugbatch::cudart PROPERTIES IMPORTED_LOCATION "${snugbatch_cudart_file}")
  endif()
endfunction()
