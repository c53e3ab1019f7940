# Used by `check`, which makes the COPY.
cmake_minimum_required(VERSION 3.25)
project(toy LANGUAGES CXX)
add_subdirectory(${COPY} snugbatch)

add_executable(toy ../core/toy_objective.cpp)
target_include_directories(toy PRIVATE ../../bench $<TARGET_PROPERTY:snugbatch_core,INCLUDE_DIRECTORIES>)
target_link_libraries(toy PRIVATE snugbatch_core snugbatch_cudart)
