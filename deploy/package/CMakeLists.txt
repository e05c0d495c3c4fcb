# What `cmake --install` and CPack deliver.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Linking an archive whole would also do, but takes a newer CMake.
add_library(varden_shared SHARED $<TARGET_OBJECTS:varden_core> $<TARGET_OBJECTS:varden_proto>)
target_link_libraries(varden_shared PRIVATE ${core_libraries})
target_link_options(varden_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
target_include_directories(varden_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(varden_shared PROPERTIES OUTPUT_NAME varden EXPORT_NAME varden
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE C
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

install(TARGETS varden)
install(TARGETS varden_shared EXPORT varden)
install(FILES ${PROJECT_SOURCE_DIR}/api/varden.h TYPE INCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/api/varden TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC
  PATTERN CMakeLists.txt EXCLUDE PATTERN __pycache__ EXCLUDE)

set(data_dir ${CMAKE_INSTALL_DATADIR}/varden)
install(PROGRAMS ../local-cluster.sh ../ssh-cluster.sh ../kill-demo.sh DESTINATION ${data_dir}/deploy)
install(FILES ../setup.sh DESTINATION ${data_dir}/deploy)
install(FILES ../slurm/train.sbatch DESTINATION ${data_dir}/deploy/slurm)
install(DIRECTORY ../kubernetes DESTINATION ${data_dir}/deploy FILES_MATCHING PATTERN *.yaml)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto DESTINATION ${data_dir} FILES_MATCHING PATTERN *.proto)

set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/varden)
install(EXPORT varden NAMESPACE varden:: FILE varden-config.cmake DESTINATION ${cmake_dir})
# Every release runs the programs that were written for an earlier one.
write_basic_package_version_file(varden-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/varden-config-version.cmake DESTINATION ${cmake_dir})

# Paths from the file's own folder, so that the prefix can be chosen when installing.
file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(varden.pc.in varden.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/varden.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The varden project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_PACKAGE_DESCRIPTION "The varden command, its C library and headers, and its deploy scripts.")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS dataset-fashion-mnist)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openssh-client)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
include(CPack)
