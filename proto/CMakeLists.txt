find_program(PROTOC_C protoc-c REQUIRED)

file(GLOB_RECURSE schemas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.proto)
set(generated_dir ${PROJECT_BINARY_DIR}/generated)
list(TRANSFORM schemas PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE schema_paths)
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated_dir}/\\1.pb-c.c" OUTPUT_VARIABLE sources)
list(TRANSFORM sources REPLACE "\\.c$" ".h" OUTPUT_VARIABLE headers)

file(MAKE_DIRECTORY ${generated_dir})
add_custom_command(OUTPUT ${sources} ${headers}
  COMMAND ${PROTOC_C} -I. --c_out=${generated_dir} ${schemas}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${schema_paths}
  COMMENT "Generating protobuf-c sources")

add_library(varden_proto STATIC ${sources} ${headers})
target_include_directories(varden_proto SYSTEM PUBLIC ${generated_dir})
