# Tests of the core that need no Torch, so that they build quickly and run under sanitizers.
add_executable(snugbatch_core_tests bad_input_test.cpp collator_test.cpp fingerprint_test.cpp primitives_test.cpp
                                    verbs_test.cpp)
target_include_directories(snugbatch_core_tests PRIVATE ${SNUGBATCH_CORE_INCLUDES} ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(snugbatch_core_tests PRIVATE snugbatch_core GTest::gtest GTest::gtest_main)
target_compile_definitions(snugbatch_core_tests PRIVATE SNUGBATCH_TEST_CUDA=$<BOOL:${SNUGBATCH_WITH_CUDA}>)
target_compile_options(snugbatch_core_tests PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<CONFIG:Debug>>>:-O1>)
snugbatch_warnings(snugbatch_core_tests)
add_test(NAME core COMMAND snugbatch_core_tests --gtest_filter=-*cuda*)

if(SNUGBATCH_WITH_CUDA)
  target_sources(snugbatch_core_tests PRIVATE verbs_cuda.cu)
  target_link_libraries(snugbatch_core_tests PRIVATE snugbatch_cudart)
  add_test(NAME core_cuda COMMAND snugbatch_core_tests --gtest_filter=*cuda*)
  set_tests_properties(core_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "no usable GPU")
else()  # This program stands in for the CUDA backend itself.
  add_executable(snugbatch_thread_check thread_check.cpp)
  target_include_directories(snugbatch_thread_check PRIVATE ${SNUGBATCH_CORE_INCLUDES})
  target_link_libraries(snugbatch_thread_check PRIVATE snugbatch_core Threads::Threads)
  snugbatch_warnings(snugbatch_thread_check)
  add_test(NAME threads COMMAND snugbatch_thread_check)
endif()
