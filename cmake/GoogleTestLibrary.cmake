# GoogleTest and GoogleMock: the installed ones, or else a download.

# Debian packages the two apart, and a download would clash with half an installation.
find_path(SNUGBATCH_GMOCK_HEADERS gmock/gmock.h)
if(SNUGBATCH_GMOCK_HEADERS)
  find_package(GTest 1.12 CONFIG QUIET)
endif()

if(NOT TARGET GTest::gmock)
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest SYSTEM
    URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz
    URL_HASH SHA256=7b42b4d6ed48810c5362c265a17faebe90dc2373c885e5216439d37927f02926)
  FetchContent_MakeAvailable(googletest)
endif()
include(GoogleTest)
