# Tests that run a model. They borrow the examples' transformer.
if(NOT TARGET snugbatch_examples_common)
  return()
endif()

add_executable(snugbatch_model_tests equivalence_test.cpp examples_test.cpp main_job_test.cpp separation_test.cpp
               ../support/host_batch.cpp ../support/table.cpp ../support/tensors.cpp)
target_include_directories(snugbatch_model_tests PRIVATE ..)
target_link_libraries(snugbatch_model_tests PRIVATE snugbatch_examples_common GTest::gtest_main)
target_compile_definitions(snugbatch_model_tests PRIVATE SNUGBATCH_TEST_CUDA=$<BOOL:${SNUGBATCH_WITH_CUDA}>)
snugbatch_warnings(snugbatch_model_tests)

add_test(NAME model_cpu COMMAND snugbatch_model_tests --gtest_filter=-*cuda*)
add_test(NAME model_cuda COMMAND snugbatch_model_tests --gtest_filter=*cuda*-MainJob.*)
add_test(NAME main_job COMMAND snugbatch_model_tests --gtest_filter=MainJob.*)
# The tensors are tiny, so more threads would only fight the tests that run beside these.
set_tests_properties(model_cpu model_cuda main_job PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1)
# In each of these, every case skips or none does, so this cannot hide a failure.
set_tests_properties(model_cuda main_job PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

function(snugbatch_example_test program check)
  add_test(NAME example_${program}_${check}
           COMMAND ${CMAKE_COMMAND} -D PROGRAM=$<TARGET_FILE:${program}> -D CHECK=${check}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/run_example.cmake)
endfunction()

snugbatch_example_test(train_classifier json)
snugbatch_example_test(train_classifier table)
snugbatch_example_test(train_classifier flags)
snugbatch_example_test(train_causal loss_falls)
snugbatch_example_test(pretrain resumes)
snugbatch_example_test(compare_grouping json_lines)
add_test(NAME example_train_ctc COMMAND train_ctc --device cpu --threads 1 --utterances 1000)
set_tests_properties(example_train_ctc PROPERTIES PASS_REGULAR_EXPRESSION "(1[5-9][0-9]|200) of 200")
add_test(NAME example_serve COMMAND serve --device cpu --threads 1 --requests 100 --max-tokens 256 --check)
