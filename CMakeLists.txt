cmake_minimum_required(VERSION 4.4)
project(jaxmpi LANGUAGES CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "jaxmpi needs GCC 16 or newer, but ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}. Name another compiler in CXX.")
endif()

option(JAXMPI_EXTENSION "Build the Python extension" ON)
option(JAXMPI_UNITY "Compile the files of a folder together" ON)
option(JAXMPI_ONE_UNIT "Compile all folders together: less work, but for one core" OFF)
option(JAXMPI_TESTS "Build the C++ tests" OFF)
set(JAXMPI_WITHOUT "^$" CACHE STRING "For a build of some tests: a pattern of files to leave out")

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
find_package(Threads REQUIRED)

# Everything but the bindings: it knows neither Python nor XLA, and links no MPI.
file(GLOB library_sources CONFIGURE_DEPENDS src/*/*.cc)
file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings/*.cc)
list(REMOVE_ITEM library_sources ${binding_sources})
list(FILTER library_sources EXCLUDE REGEX "${JAXMPI_WITHOUT}")
add_library(jaxmpi STATIC ${library_sources})
target_include_directories(jaxmpi PUBLIC src)
target_link_libraries(jaxmpi PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# Without fused multiply-add, ranks on different processors round alike.
target_compile_options(jaxmpi PUBLIC -Wall -Wextra -fopenmp-simd -ffp-contract=off -fno-trapping-math)
# No two ranks transform the same line, so there they need not.
set_source_files_properties(src/fft/builtin_engine.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
# Its loops are marked for vectorising, and -O3 would only double the time to compile them.
set_source_files_properties(src/kernels/reduce.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
# GCC would gather each vector through the stack, which takes three times as long.
set_source_files_properties(src/kernels/transpose.cc PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)

# Most files take less time than the standard headers do, so those of a folder compile as one.
# Files with options of their own stay apart.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${JAXMPI_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    if(JAXMPI_ONE_UNIT)
      set(group all)
    endif()
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
compile_by_folder(jaxmpi)

if(JAXMPI_EXTENSION)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})

  function(find_python_package_dir name result)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
              "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
      OUTPUT_VARIABLE directory OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    set(${result} "${directory}" PARENT_SCOPE)
  endfunction()

  find_python_package_dir(nanobind nanobind_root)
  find_package(nanobind CONFIG REQUIRED PATHS "${nanobind_root}/cmake" NO_DEFAULT_PATH)
  if(NOT JAXMPI_XLA_INCLUDE)
    find_python_package_dir(jaxlib jaxlib_root)
    set(JAXMPI_XLA_INCLUDE "${jaxlib_root}/include")
  endif()

  nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
  target_include_directories(_core SYSTEM PRIVATE "${JAXMPI_XLA_INCLUDE}")
  target_link_libraries(_core PRIVATE jaxmpi)
  compile_by_folder(_core)
  install(TARGETS _core LIBRARY DESTINATION jaxmpi)
  include(src/device/sycl/build.cmake)
endif()

if(JAXMPI_TESTS)
  find_package(GTest QUIET REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cc)
  list(FILTER test_sources EXCLUDE REGEX "${JAXMPI_WITHOUT}")
  add_executable(jaxmpi_tests ${test_sources})
  target_compile_options(jaxmpi_tests PRIVATE -O1)
  target_link_libraries(jaxmpi_tests PRIVATE jaxmpi GTest::gtest_main)
  compile_by_folder(jaxmpi_tests)
  enable_testing()
  add_test(NAME jaxmpi_tests COMMAND jaxmpi_tests)
endif()
