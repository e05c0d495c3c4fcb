add_executable(fit_line fit_line.c)
target_link_libraries(fit_line PRIVATE varden_core)
