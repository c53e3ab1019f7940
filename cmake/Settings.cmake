# What people may change, and the defaults of a top-level build. docs/building.md describes each setting.

# A cache variable that an environment variable of the same name overrides: `cmake --workflow` takes no -D.
function(snugbatch_setting name type default help)
  if(NOT "$ENV{${name}}" STREQUAL "")
    set(${name} "$ENV{${name}}" CACHE ${type} "${help}" FORCE)
  else()
    set(${name} "${default}" CACHE ${type} "${help}")
  endif()
endfunction()

snugbatch_setting(SNUGBATCH_CUDA STRING AUTO "Build the CUDA backend: ON, OFF, or AUTO if it can be built")
snugbatch_setting(SNUGBATCH_TORCH BOOL ON "Build what needs Torch. OFF leaves only the core and its own tests")
snugbatch_setting(SNUGBATCH_TORCH_ROOT PATH "" "The folder with Torch's lib/, in place of a search")
snugbatch_setting(SNUGBATCH_FETCH_TORCH BOOL ${PROJECT_IS_TOP_LEVEL} "Download Torch if none is found")
snugbatch_setting(SNUGBATCH_DOWNLOAD_DIR PATH ${PROJECT_BINARY_DIR}/downloads "Where a fetched Torch is kept")
snugbatch_setting(SNUGBATCH_BUILD_TESTS BOOL ${PROJECT_IS_TOP_LEVEL} "Build the tests")
snugbatch_setting(SNUGBATCH_TEST_PYTHON BOOL ON "With the tests, build and test the Python package")
snugbatch_setting(SNUGBATCH_PYTHON FILEPATH "" "A Python with tests/python/requirements.txt, in place of a fetch")
snugbatch_setting(SNUGBATCH_BUILD_EXAMPLES BOOL ${PROJECT_IS_TOP_LEVEL} "Build the examples")
snugbatch_setting(SNUGBATCH_BUILD_BENCHMARKS BOOL ${PROJECT_IS_TOP_LEVEL} "Build the benchmarks")
snugbatch_setting(SNUGBATCH_INSTALL BOOL ${PROJECT_IS_TOP_LEVEL} "Add the install rules")
snugbatch_setting(SNUGBATCH_WERROR BOOL OFF "Treat warnings as errors")

# Plain variables, so that they stay out of a parent project.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()

  find_program(SNUGBATCH_CCACHE ccache)
  foreach(language IN ITEMS CXX CUDA)
    if(SNUGBATCH_CCACHE AND NOT CMAKE_${language}_COMPILER_LAUNCHER)
      set(CMAKE_${language}_COMPILER_LAUNCHER ${SNUGBATCH_CCACHE})
    endif()
  endforeach()
endif()
