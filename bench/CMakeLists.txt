# The training suite uses the examples' model.
if(NOT TARGET snugbatch_examples_common)
  add_subdirectory(../examples examples EXCLUDE_FROM_ALL)
endif()

# A machine with no network may lack Google Benchmark, which nothing else here needs.
if(TARGET benchmark::benchmark)
  add_executable(snugbatch_bench
    main.cpp suite.cpp clock.cpp data.cpp memory.cpp
    plan/loader.cpp plan/ranks.cpp plan/sorts.cpp plan/suite.cpp
    collate/check.cpp collate/data_loader.cpp collate/host_collator.cpp collate/shards.cpp collate/suite.cpp
    collate/torch_rivals.cpp collate/workload.cpp
    micro/requests.cpp micro/restore.cpp
    train/suite.cpp
    ../tests/support/oracle.cpp ../tests/support/recipe.cpp ../tests/support/table.cpp)
  target_sources(snugbatch_bench PRIVATE $<IF:$<BOOL:${SNUGBATCH_WITH_CUDA}>,gpu.cu,no_gpu.cpp>)
  target_include_directories(snugbatch_bench PRIVATE . ${SNUGBATCH_CORE_INCLUDES} ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(snugbatch_bench PRIVATE
    snugbatch::torch snugbatch_examples_common benchmark::benchmark $<TARGET_NAME_IF_EXISTS:snugbatch_cudart>)
  snugbatch_warnings(snugbatch_bench)
  if(SNUGBATCH_BUILD_TESTS)
    add_test(NAME bench.check COMMAND snugbatch_bench --check)
  endif()
endif()

# Built only when asked for by name.
if(SNUGBATCH_WITH_CUDA)
  add_executable(snugbatch_counts EXCLUDE_FROM_ALL counts/main.cpp counts/micro.cpp data.cpp gpu.cu)
  target_include_directories(snugbatch_counts PRIVATE . ${SNUGBATCH_CORE_INCLUDES})
  target_link_libraries(snugbatch_counts PRIVATE snugbatch_core snugbatch_cudart)
  snugbatch_warnings(snugbatch_counts)
  add_subdirectory(sweep)
endif()

# gpu-check names a Python here, to build the package without the tests and so without GoogleTest.
if(SNUGBATCH_BENCH_PYTHON AND NOT TARGET snugbatch_python)
  set(Python_EXECUTABLE ${SNUGBATCH_BENCH_PYTHON})
  add_subdirectory(../bindings/python ${PROJECT_BINARY_DIR}/bindings/python)
endif()

if(SNUGBATCH_BUILD_TESTS)
  find_package(Python3 3.10 COMPONENTS Interpreter QUIET)
  if(Python3_FOUND)
    # The Python of the package's tests has matplotlib. Without it, the tests of --page skip.
    set(report_python ${Python3_EXECUTABLE})
    if(SNUGBATCH_TEST_PYTHON)
      set(report_python ${Python_EXECUTABLE})
    endif()
    add_test(NAME bench.report COMMAND ${report_python} -B ${CMAKE_CURRENT_SOURCE_DIR}/report_test.py)
    add_test(NAME bench.gpu_check COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_test.py)
  endif()
endif()
