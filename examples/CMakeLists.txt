add_executable(fit_line fit_line.c)
target_link_libraries(fit_line PRIVATE varden_core)
add_executable(pull_push pull_push.c)
target_link_libraries(pull_push PRIVATE varden_core)
