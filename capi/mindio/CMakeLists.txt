# The preload, built against the headers of a MindIO TFT checkout. It is a project of its own, so that it can
# be built where the host is built, which may have no Go.
cmake_minimum_required(VERSION 3.18)
project(rankcall_preload LANGUAGES C CXX)

set(MINDIO_SRC "" CACHE PATH "A mind-cluster checkout, or its component/mindio/tft")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(header src/csrc/framework/controller/action_engine.h)
if(EXISTS ${MINDIO_SRC}/${header})
  set(tft ${MINDIO_SRC})
elseif(EXISTS ${MINDIO_SRC}/component/mindio/tft/${header})
  set(tft ${MINDIO_SRC}/component/mindio/tft)
else()
  message(FATAL_ERROR " MINDIO_SRC must name a mind-cluster checkout or its component/mindio/tft.\n"
                      " Found no ${header} for '${MINDIO_SRC}'.")
endif()

add_compile_options(-Wall -Wextra)
include(preload.cmake)

set(host_includes framework/controller framework common
    acc_links acc_links/common acc_links/security acc_links/under_api/openssl)
list(TRANSFORM host_includes PREPEND ${tft}/src/csrc/)

# The host's headers include securec.h, which only the host's build fetches, but they use nothing from it.
file(CONFIGURE OUTPUT no_securec/securec.h CONTENT "")
target_include_directories(rankcall_mindio SYSTEM PRIVATE ${host_includes}
  ${tft}/output/3rdparty/libboundscheck/include ${CMAKE_CURRENT_BINARY_DIR}/no_securec)
