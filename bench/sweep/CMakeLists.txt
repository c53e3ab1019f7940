# Built only when asked for by name, since each alternative is a kernel to compile.
add_executable(snugbatch_sweep EXCLUDE_FROM_ALL
  main.cpp contest.cpp collate.cpp cut.cu causal.cu masked.cu none.cu seq2seq.cu ../data.cpp)
set_target_properties(snugbatch_sweep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)
target_include_directories(snugbatch_sweep PRIVATE .. ${SNUGBATCH_CORE_INCLUDES})
target_link_libraries(snugbatch_sweep PRIVATE snugbatch_core snugbatch_cudart)
snugbatch_warnings(snugbatch_sweep)
