cmake_minimum_required(VERSION 3.29...4.4)
project(shoal VERSION 0.1.0 LANGUAGES CXX)

option(SHOAL_BUILD_SERVER "Build the binary, which needs gRPC and HTTP" ON)
option(SHOAL_CUDA "Build the CUDA back end, if there is a toolkit" ON)
option(SHOAL_EMULATOR "Test the CUDA back end on an emulator, whose fibers no sanitizer can follow" ON)
option(SHOAL_LIBFUZZER "Build the fuzz targets for libFuzzer, which needs Clang" OFF)
option(SHOAL_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Parsing headers is most of the time that the compiler and the linter take, so files go in batches.
# Names that are private to a file must therefore differ within a library.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile files in batches")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${SHOAL_WARNINGS_AS_ERRORS})
# A multiply and an add fuse only where the source says so; otherwise two tilings of one formula
# could round differently.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-ffp-contract=off>")
add_link_options(-Wl,--as-needed)

# A dependency sets this later, which would change every flag at the second configure.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl REQUIRED)
find_package(benchmark REQUIRED)
find_package(GTest REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx)

add_library(abseil INTERFACE)
target_link_libraries(
  abseil INTERFACE absl::any_invocable absl::check absl::cleanup  absl::flat_hash_map
                   absl::flat_hash_set absl::log absl::random_random absl::status
                   absl::status_macros absl::statusor absl::str_format absl::strings
                   absl::synchronization absl::time Threads::Threads)
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize=thread")
  set(lock _ZN4absl12lts_${absl_VERSION}5Mutex4lockEv)
  set(unlock _ZN4absl12lts_${absl_VERSION}5Mutex6unlockEv)
  add_library(tsan_mutex STATIC tests/support/tsan_mutex.cc)
  target_compile_definitions(tsan_mutex PRIVATE SHOAL_LOCK="${lock}" SHOAL_UNLOCK="${unlock}")
  target_link_libraries(tsan_mutex PUBLIC absl::synchronization)
  target_link_options(tsan_mutex INTERFACE LINKER:--wrap=${lock},--wrap=${unlock})
  target_link_libraries(abseil INTERFACE tsan_mutex)
endif()

enable_testing()
include(cmake/library.cmake)

shoal_library(kernels USES abseil PRIVATE hwy::hwy)
# Highway compiles this one once for each target, by having it include itself.
set_source_files_properties(kernels/cpu/targets.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
include(cmake/cuda.cmake)
shoal_library(eplb USES shoal_kernels)
shoal_library(comm USES shoal_kernels PRIVATE PkgConfig::ucx PkgConfig::xxhash)
shoal_library(elastic USES shoal_eplb)
# GCC sees uninitialised members in every move of a nested std::variant.
target_compile_options(shoal_elastic PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
shoal_library(engine USES shoal_comm shoal_eplb nlohmann_json::nlohmann_json PRIVATE hwy::hwy)

if(SHOAL_BUILD_SERVER)
  add_subdirectory(proto)
  add_subdirectory(server)
endif()
add_subdirectory(tests)
if(SHOAL_BUILD_SERVER)
  include(cmake/install.cmake)
endif()
