# Picks a Torch, fetching one if need be. Sets snugbatch_torch_root and _version; defines snugbatch::libtorch.
include(${CMAKE_CURRENT_LIST_DIR}/Imports.cmake)

set(snugbatch_oldest_torch 2.11)  # The first with c10::Stream::native_handle().
set(snugbatch_pinned_torch 2.11.0)

# Installs the pinned wheel and its libraries under SNUGBATCH_DOWNLOAD_DIR, and sets `out` to its root.
function(snugbatch_fetch_torch out)
  set(packages "${SNUGBATCH_DOWNLOAD_DIR}/torch-${snugbatch_pinned_torch}")
  set(${out} "${packages}/torch" PARENT_SCOPE)
  file(LOCK "${packages}.lock" GUARD FUNCTION)  # Build trees share the folder.
  if(EXISTS "${packages}")
    return()
  endif()

  # The folder gets its name last, so an interrupted fetch is never taken for a whole one.
  set(work "${packages}.partial")
  file(REMOVE_RECURSE "${work}")
  file(MAKE_DIRECTORY "${work}/tmp")

  set(python python3)
  execute_process(COMMAND ${python} -m pip --version RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    execute_process(COMMAND ${python} -m venv "${work}/venv" RESULT_VARIABLE failed)
    set(python "${work}/venv/bin/python")
  endif()
  if(failed)
    message(FATAL_ERROR "Fetching Torch needs python3 with pip or venv. "
                        "Install one (Debian: python3-pip), or set SNUGBATCH_TORCH_ROOT.")
  endif()

  message(STATUS "snugbatch: fetching Torch ${snugbatch_pinned_torch} into ${packages} (once; about 5 GB)")
  execute_process(  # pip unpacks in TMPDIR, and /tmp is often too small.
    COMMAND ${CMAKE_COMMAND} -E env "TMPDIR=${work}/tmp"
            ${python} -m pip install --no-compile --only-binary=:all: --target "${work}/packages"
            torch==${snugbatch_pinned_torch}
    RESULT_VARIABLE failed)
  if(failed)
    file(REMOVE_RECURSE "${work}")
    message(FATAL_ERROR "pip could not install Torch ${snugbatch_pinned_torch}; its reason is above. "
                        "Run the command again, or set SNUGBATCH_TORCH_ROOT to a Torch that you have.")
  endif()
  file(RENAME "${work}/packages" "${packages}")
  file(REMOVE_RECURSE "${work}")
endfunction()

# Sets `out` to the first Torch on this machine that is new enough, or else to "".
function(snugbatch_search_torch out)
  set(${out} "" PARENT_SCOPE)
  snugbatch_torch_candidates(candidates)
  # The last choice goes first: a build tree keeps its Torch when another Python environment is active.
  foreach(root IN LISTS SNUGBATCH_LAST_TORCH candidates)
    snugbatch_torch_version(version "${root}")
    if(version VERSION_GREATER_EQUAL snugbatch_oldest_torch)
      set(${out} "${root}" PARENT_SCOPE)
      return()
    elseif(version)
      message(STATUS "snugbatch: passing over Torch ${version} in ${root}, older than ${snugbatch_oldest_torch}")
    endif()
  endforeach()
endfunction()

snugbatch_chosen_torch(snugbatch_torch_root)
if(NOT snugbatch_torch_root)
  snugbatch_search_torch(snugbatch_torch_root)
endif()
if(NOT snugbatch_torch_root)
  if(NOT SNUGBATCH_FETCH_TORCH)
    message(FATAL_ERROR "No Torch ${snugbatch_oldest_torch} or newer was found. Install one for python3, "
                        "set SNUGBATCH_TORCH_ROOT, or set SNUGBATCH_FETCH_TORCH=ON to download one.")
  endif()
  snugbatch_fetch_torch(snugbatch_torch_root)
endif()

snugbatch_torch_version(snugbatch_torch_version "${snugbatch_torch_root}")
if(NOT snugbatch_torch_version)
  message(FATAL_ERROR "${snugbatch_torch_root} holds no Torch: expected lib/libtorch.so and include/ATen there.")
elseif(snugbatch_torch_version VERSION_LESS snugbatch_oldest_torch)
  message(FATAL_ERROR "${snugbatch_torch_root} holds Torch ${snugbatch_torch_version}, "
                      "but snugbatch needs ${snugbatch_oldest_torch} or newer.")
endif()

set(SNUGBATCH_LAST_TORCH "${snugbatch_torch_root}" CACHE INTERNAL "The Torch that this tree was built with")
message(STATUS "snugbatch: Torch ${snugbatch_torch_version} in ${snugbatch_torch_root}")
snugbatch_import_torch("${snugbatch_torch_root}")
