# For scripts/test: fetches GoogleTest where the machine has none.
find_package(GTest QUIET)
if(NOT GTest_FOUND)
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(GTest
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.18.0 GIT_SHALLOW ON
    OVERRIDE_FIND_PACKAGE)
endif()
