if(SHOAL_BUILD_SERVER)
  file(GLOB targets CONFIGURE_DEPENDS *_target.cc)
  add_executable(fuzz_test seeded_run.cc ${targets})
  target_link_libraries(fuzz_test PRIVATE shoal_http GTest::gtest_main)
  target_include_directories(fuzz_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(fuzz_test PRIVATE SHOAL_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")
  target_compile_options(fuzz_test PRIVATE -O0)
  add_test(NAME fuzz COMMAND fuzz_test)
endif()

if(NOT SHOAL_LIBFUZZER)
  return()
endif()

# Instrumented code is slow to compile, so a target gets the files that it needs and no whole library.
include_directories(${PROJECT_SOURCE_DIR})
pkg_check_modules(unicode REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)
link_libraries(abseil nlohmann_json::nlohmann_json PkgConfig::unicode)

# fuzzed_library(NAME PATTERN...)
function(fuzzed_library name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
endfunction()

# fuzzer(NAME FUNCTION LIBRARY...)
function(fuzzer name function)
  add_executable(fuzz_${name} ${name}_target.cc libfuzzer_entry.cc)
  target_compile_definitions(fuzz_${name} PRIVATE SHOAL_FUZZ_TARGET=${function})
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

fuzzed_library(weight_files engine/weights/file.cc engine/weights/safetensors.cc)
fuzzer(safetensors FuzzSafetensors weight_files hwy::hwy)

fuzzed_library(peer_messages comm/inbound.cc comm/blob_exchange.cc)
fuzzer(peer_message FuzzPeerMessage peer_messages PkgConfig::xxhash)

fuzzed_library(bpe server/text/bpe/*.cc server/text/*tokenizer.cc server/text/json_file.cc)
fuzzer(tokenizer FuzzTokenizer bpe)

fuzzed_library(jinja server/text/jinja/*.cc server/text/chat_template.cc)
include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
embed_text_files(${PROJECT_SOURCE_DIR}/server/text/jinja/template_files.cc
                 ../../server/text/templates built_in_templates.inc)
fuzzer(template FuzzTemplate jinja bpe)

fuzzed_library(outputs server/text/*call_reader.cc server/text/*_parser.cc
               server/text/output_format.cc server/text/typed_argument.cc)
fuzzer(tool_call FuzzToolCall outputs bpe)

set(request_sources api_error completion_request endpoint fields history json_writer message_writer
                    output_grammar prompts served_model structured_output tools unsupported_parameters)
list(TRANSFORM request_sources REPLACE .+ server/http/\\0.cc)
fuzzed_library(requests ${request_sources} server/grammar/formats.cc server/grammar/schema.cc
               server/text/stop_strings.cc)
fuzzer(request FuzzRequest requests outputs jinja bpe)
