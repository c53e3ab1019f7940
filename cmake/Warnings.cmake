# Turns on our warnings for one target, as errors if SNUGBATCH_WERROR is set.
function(snugbatch_warnings target)
  set(host -Wall -Wextra -Wconversion -Wshadow)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
      list(APPEND host -Wno-restrict)  # GCC 12 sees overlaps in plain std::string concatenation.
    endif()
  else()
    list(APPEND host -Wno-sign-conversion)  # Clang's -Wconversion includes it, and GCC's does not.
  endif()

  set(device "")
  if(SNUGBATCH_WERROR)
    list(APPEND host -Werror)
    set(device --Werror=all-warnings)
  endif()

  # The code that nvcc generates trips the last two C++ warnings.
  list(JOIN host "," host_list)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${host};-Wpedantic;-Wold-style-cast>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${host_list};${device}>")
endfunction()
