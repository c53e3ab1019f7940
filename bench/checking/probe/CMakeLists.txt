# Says which of the test libraries the project would find without a download.
cmake_minimum_required(VERSION 3.25)
project(probe LANGUAGES CXX)

set(FETCHCONTENT_FULLY_DISCONNECTED ON CACHE BOOL "")
include(../../../cmake/GoogleTestLibrary.cmake)
include(../../../cmake/BenchmarkLibrary.cmake)
if(TARGET GTest::gmock)
  message(STATUS "probe: has GoogleTest")
endif()
if(TARGET benchmark::benchmark)
  message(STATUS "probe: has Google Benchmark")
endif()
