# Someone else's project, which uses snugbatch. `check`, beside this file, builds it each way.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

set(SNUGBATCH_SOURCE "" CACHE PATH "Add this source tree, instead of finding an installed package")
set(SNUGBATCH_URL "" CACHE STRING "Or fetch this git repository")
set(SNUGBATCH_COMMIT main CACHE STRING "At this commit")
option(FIND_TORCH_FIRST "Call find_package(Torch) before bringing snugbatch in" OFF)
option(WITH_GRAPHS "Also use Torch's CUDA headers and libraries" OFF)

if(FIND_TORCH_FIRST)
  find_package(Torch REQUIRED)
endif()

if(SNUGBATCH_SOURCE)
  add_subdirectory(${SNUGBATCH_SOURCE} snugbatch)
elseif(SNUGBATCH_URL)
  include(FetchContent)
  FetchContent_Declare(snugbatch GIT_REPOSITORY ${SNUGBATCH_URL} GIT_TAG ${SNUGBATCH_COMMIT})
  FetchContent_MakeAvailable(snugbatch)
else()
  find_package(snugbatch 0.1 REQUIRED)  # What was written for the first release must find this one.
endif()

add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE snugbatch::torch)

if(WITH_GRAPHS)
  target_sources(consumer PRIVATE graphs.cpp)
endif()
