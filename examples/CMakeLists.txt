add_library(snugbatch_examples_common STATIC
  common/causal.cpp
  common/classifier.cpp
  common/corpora.cpp
  common/device.cpp
  common/flags.cpp
  common/optimizer.cpp
  common/progress.cpp
  common/task.cpp
  common/transformer.cpp)
target_include_directories(snugbatch_examples_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(snugbatch_examples_common PUBLIC snugbatch::torch)
snugbatch_warnings(snugbatch_examples_common)

foreach(program IN ITEMS train_classifier train_causal train_ctc pretrain compare_grouping serve)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE snugbatch_examples_common)
  snugbatch_warnings(${program})
endforeach()
