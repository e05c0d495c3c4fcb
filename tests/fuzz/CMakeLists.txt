# Each NAME_fuzz.c is a libFuzzer program under VARDEN_FUZZ, and otherwise a test that replays its
# seeds and inputs/NAME/.
file(GLOB targets CONFIGURE_DEPENDS *_fuzz.c)
file(GLOB harness CONFIGURE_DEPENDS *.c)
list(FILTER harness EXCLUDE REGEX "(_fuzz|/main_[a-z]*)\\.c$")
add_library(fuzz_harness STATIC ${harness})
target_compile_definitions(fuzz_harness PRIVATE FUZZ_SOURCE="${PROJECT_SOURCE_DIR}")
if(VARDEN_FUZZ)
  # Not all of test_support, which would have the command built too.
  target_sources(fuzz_harness PRIVATE main_libfuzzer.c ../support/folder.c ../support/samples.c
    ../support/stores.c ../support/test.c ../support/graph_text.c)
  target_link_libraries(fuzz_harness PUBLIC varden_core PkgConfig::CMOCKA)
  target_link_options(fuzz_harness INTERFACE -fsanitize=fuzzer)
  # Coverage is the product's alone.
  target_compile_options(fuzz_harness PUBLIC -fno-sanitize=fuzzer-no-link)
else()
  target_sources(fuzz_harness PRIVATE main_replay.c)
  target_link_libraries(fuzz_harness PUBLIC test_support)
  # So that it is compiled and linted like the rest.
  add_library(fuzz_entry_points OBJECT main_libfuzzer.c)
  target_link_libraries(fuzz_entry_points PRIVATE test_support)
endif()

add_custom_target(fuzz_tests)
foreach(file ${targets})
  get_filename_component(name ${file} NAME_WE)
  add_executable(${name} ${file})
  target_link_libraries(${name} PRIVATE fuzz_harness)
  add_dependencies(fuzz_tests ${name})
  if(NOT VARDEN_FUZZ)
    string(REPLACE _fuzz "" inputs ${name})
    add_test(NAME ${name} COMMAND ${name} ${CMAKE_CURRENT_SOURCE_DIR}/inputs/${inputs})
    set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 600)
    add_dependencies(unit_tests ${name})
  endif()
endforeach()

foreach(function stream_start stream_write stream_hold stream_resume stream_close submit_to_runner
    await)
  target_link_options(parameters_fuzz PRIVATE LINKER:--wrap=vd_${function})
endforeach()
