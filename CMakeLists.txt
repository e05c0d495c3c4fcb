cmake_minimum_required(VERSION 3.20)
project(varden VERSION 0.2.0 DESCRIPTION "Distributed parameter-server system" LANGUAGES C)

set(VARDEN_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
option(VARDEN_TESTS "Build the tests and benchmarks" ON)
option(VARDEN_WERROR "Treat warnings as errors" OFF)
option(VARDEN_FUZZ "Link tests/fuzz with libFuzzer, which needs clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")

# Contraction would make a result depend on whether the CPU has fused multiply-add. Integer
# kernels wrap on overflow, as TensorFlow's do.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
  -Wno-missing-field-initializers $<$<BOOL:${VARDEN_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE VD_VERSION="${PROJECT_VERSION}")
if(VARDEN_SANITIZE)
  set(CMAKE_C_FLAGS_RELEASE "-O1 -g1")
  add_compile_options(-fsanitize=${VARDEN_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_compile_definitions(VD_SANITIZED)
  add_link_options(-fsanitize=${VARDEN_SANITIZE})
else()
  # The command and the shared library are made of the same objects.
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  add_compile_options($<$<C_COMPILER_ID:GNU>:-fno-semantic-interposition>)
endif()
if(VARDEN_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  set_source_files_properties(common/arena.c PROPERTIES COMPILE_DEFINITIONS VD_FUZZING)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET grpc libprotobuf-c libuv jansson zlib libisal
  libxxhash libmicrohttpd libssl libcrypto)
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_library(FARMHASH_LIBRARY farmhash REQUIRED)

add_subdirectory(proto)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS common/*.c ps/*.c worker/*.c master/*.c api/*.c)
add_library(varden_core STATIC ${core_sources})
target_include_directories(varden_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/api)
# gomp: oneDNN's thread count can only be set through OpenMP.
set(core_libraries PkgConfig::DEPS ${DNNL_LIBRARY} ${FARMHASH_LIBRARY} ${CSV_LIBRARY} ${UTF8PROC_LIBRARY}
  gomp Threads::Threads m)
target_link_libraries(varden_core PUBLIC varden_proto ${core_libraries})

file(GLOB_RECURSE deploy_sources CONFIGURE_DEPENDS deploy/*.c)
list(FILTER deploy_sources EXCLUDE REGEX "/main\\.c$")
add_library(varden_deploy STATIC ${deploy_sources})
target_link_libraries(varden_deploy PUBLIC varden_core)
add_executable(varden deploy/main.c)
target_link_libraries(varden PRIVATE varden_deploy)

add_subdirectory(examples)
if(NOT VARDEN_SANITIZE)
  add_subdirectory(deploy/package)
endif()

if(VARDEN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
