pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC varden_deploy PkgConfig::CMOCKA)

set(suites unit cluster consistency)
# The manual's programs link with the shared library, which a build with sanitizers lacks.
if(NOT VARDEN_SANITIZE)
  list(APPEND suites docs)
endif()

# Every NAME_test.c is a cmocka program and every NAME_test.sh a script, labelled by its folder.
foreach(suite ${suites})
  file(GLOB files CONFIGURE_DEPENDS ${suite}/*_test.c ${suite}/*_test.sh)
  add_custom_target(${suite}_tests)
  add_dependencies(${suite}_tests varden)
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    if(file MATCHES "\\.c$")
      add_executable(${name} ${file})
      target_link_libraries(${name} PRIVATE test_support)
      if(NOT suite STREQUAL unit)
        add_dependencies(${name} varden)
      endif()
      add_dependencies(${suite}_tests ${name})
      add_test(NAME ${name} COMMAND ${name})
    else()
      add_test(NAME ${name} COMMAND bash ${file})
    endif()
    # cmocka 1.1 reports a failed group tear-down, but leaves it out of the exit status.
    set_tests_properties(${name} PROPERTIES LABELS ${suite} TIMEOUT 600 SKIP_RETURN_CODE 77
      FAIL_REGULAR_EXPRESSION "GROUP TEARDOWN"
      ENVIRONMENT "VARDEN=${PROJECT_BINARY_DIR}/varden;VARDEN_SOURCE=${PROJECT_SOURCE_DIR}")
  endforeach()
endforeach()
add_dependencies(cluster_tests fit_line pull_push)
if(TARGET docs_tests)
  add_dependencies(docs_tests varden_shared)
endif()

file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.c)
add_executable(varden_bench ${bench_sources})
target_link_libraries(varden_bench PRIVATE test_support)
add_dependencies(varden_bench varden)

# Each large/NAME.c is a program that is too long for ctest, and is run by hand.
file(GLOB large_sources CONFIGURE_DEPENDS large/*.c)
foreach(file ${large_sources})
  get_filename_component(name ${file} NAME_WE)
  add_executable(${name} ${file})
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(${name} varden)
endforeach()

add_executable(split_step compat/split_step.c)
target_link_libraries(split_step PRIVATE varden_core)
add_executable(initial_values python/initial_values.c)
target_link_libraries(initial_values PRIVATE varden_core)

add_subdirectory(fuzz)
