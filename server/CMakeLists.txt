find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(httplib REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(unicode REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)

add_compile_definitions(SHOAL_VERSION="${PROJECT_VERSION}")

shoal_library(server/log USES abseil PRIVATE nlohmann_json::nlohmann_json absl::log_initialize
                                             absl::log_globals absl::log_sink_registry)
shoal_library(server/text USES abseil nlohmann_json::nlohmann_json PRIVATE PkgConfig::unicode)
shoal_library(server/hub USES abseil PRIVATE shoal_client OpenSSL::Crypto)
# The one file with httplib, which takes as long to compile as the rest together.
set_source_files_properties(http/listener.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
embed_text_files(http/status_page.cc http/page page_files.inc)
embed_text_files(text/jinja/template_files.cc text/templates built_in_templates.inc)
shoal_library(server/client USES abseil nlohmann_json::nlohmann_json PRIVATE CURL::libcurl)
include(${PROJECT_SOURCE_DIR}/cmake/xgrammar.cmake)
shoal_library(server/grammar USES shoal_engine PRIVATE xgrammar)
shoal_library(server/worker USES shoal_grammar shoal_elastic PRIVATE shoal_proto)
shoal_library(server/balance USES shoal_engine)
shoal_library(server/coordinator USES shoal_worker shoal_balance
              PRIVATE shoal_client shoal_proto gRPC::grpc++_reflection OpenSSL::Crypto)
shoal_library(server/http USES shoal_coordinator shoal_text shoal_log
              PRIVATE httplib::httplib anl OpenSSL::SSL prometheus-cpp::core)
shoal_library(server/cli USES shoal_http shoal_hub shoal_client CLI11::CLI11 yaml-cpp::yaml-cpp)

add_executable(shoal main.cc)
target_link_libraries(shoal PRIVATE shoal_cli)
