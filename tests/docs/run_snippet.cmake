# Runs PROGRAM in an empty FOLDER. Unless the file EXPECTED is blank, the program must print that file's text.
file(REMOVE_RECURSE ${FOLDER})
file(MAKE_DIRECTORY ${FOLDER})
execute_process(COMMAND ${PROGRAM} WORKING_DIRECTORY ${FOLDER} OUTPUT_VARIABLE printed COMMAND_ERROR_IS_FATAL ANY)
file(READ ${EXPECTED} expected)
if(expected MATCHES "[^\n]" AND NOT printed STREQUAL expected)
  message(FATAL_ERROR "The manual shows:\n${expected}But the program printed:\n${printed}")
endif()
