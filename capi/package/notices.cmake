# Writes OUTPUT, one text file with the licence notices of all that Go links into the library and the command.
# It runs as a script in the module's directory and the library's environment, with GO naming the go command.
cmake_minimum_required(VERSION 3.18)

set(licence_name "^((UN)?LICEN[CS]E|COPYING)([-_][A-Z0-9.-]+)?(\\.(TXT|MD|RST|MIT|BSD|APACHE))?$")
set(other_name "^(NOTICES?|PATENTS|COPYRIGHT|AUTHORS)(\\.(TXT|MD|RST))?$")

function(run_go result)
  execute_process(COMMAND ${GO} ${ARGN} OUTPUT_VARIABLE output RESULT_VARIABLE status
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "Cannot collect the licence notices: go ${ARGV1} failed.")
  endif()
  string(REPLACE "\n" ";" lines "${output}")
  set(${result} ${lines} PARENT_SCOPE)
endfunction()

function(append_notice title path)
  file(READ ${path} text)
  file(APPEND ${OUTPUT}.part "\n==== ${title} ====\n\n${text}")
endfunction()

# Appends the notices in a directory, the first time that it is named. Records whether one is a licence.
function(append_directory title directory)
  if(DEFINED "visited ${directory}")
    return()
  endif()
  set("visited ${directory}" TRUE PARENT_SCOPE)
  # These characters would be taken for a pattern.
  string(REGEX REPLACE "([[*?])" "[\\1]" pattern "${directory}")
  file(GLOB names LIST_DIRECTORIES false RELATIVE ${directory} ${pattern}/*)
  foreach(name IN LISTS names)
    string(TOUPPER ${name} upper)
    if(upper MATCHES "\\.GO$" OR NOT upper MATCHES "${licence_name}|${other_name}")
      continue()
    endif()
    append_notice(${title}/${name} ${directory}/${name})
    if(upper MATCHES "${licence_name}")
      set("licensed ${directory}" TRUE PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

run_go(go_version env GOVERSION)
run_go(go_root env GOROOT)

# A line has a module's title and path, and then the import path and directory of one of its packages.
set(format [[{{if .Standard}}std||{{.ImportPath}}|{{.Dir}}
{{else if not .Module.Main}}{{.Module.Path}}@{{.Module.Version}}|{{.Module.Path}}|{{.ImportPath}}|{{.Dir}}
{{end}}]])
run_go(library_packages list -buildvcs=false -deps -f ${format} ./capi)
set(ENV{CGO_ENABLED} 0)
run_go(command_packages list -buildvcs=false -deps -f ${format} ./engine/cmd/rankcall)
set(packages ${library_packages} ${command_packages})
list(REMOVE_DUPLICATES packages)
list(SORT packages)

file(WRITE ${OUTPUT}.part
  "librankcall.so and the rankcall command contain Go's runtime and standard library, and Go modules.\n"
  "Their licences and notices follow, each under the name and version of its source.\n")

append_directory(${go_version} ${go_root})
if(NOT DEFINED "licensed ${go_root}")
  # Distributions move the licence out of GOROOT.
  string(REGEX MATCH "[0-9]+\\.[0-9]+" release ${go_version})
  find_file(go_licence NAMES LICENSE copyright NO_DEFAULT_PATH PATHS ENV GO_LICENSE_DIR
            /usr/share/doc/golang-${release}-src /usr/share/licenses/golang /usr/share/licenses/go)
  if(NOT go_licence)
    message(FATAL_ERROR " Go's own licence is not in ${go_root}.\n"
                        " Set GO_LICENSE_DIR to the directory that has its LICENSE.")
  endif()
  append_notice(${go_version}/LICENSE ${go_licence})
endif()

# A package is covered by the notices in its own directory and in each one above, up to its module's.
foreach(package IN LISTS packages)
  string(REGEX MATCH "^([^|]*)\\|([^|]*)\\|([^|]*)\\|(.*)$" matched "${package}")
  set(title ${CMAKE_MATCH_1})
  set(module "${CMAKE_MATCH_2}")
  set(import_path ${CMAKE_MATCH_3})
  set(directory ${CMAKE_MATCH_4})
  if(module STREQUAL "")
    set(title ${go_version}/src)
    set(import_path /${import_path})
  endif()
  string(LENGTH "${module}" length)
  string(SUBSTRING ${import_path} ${length} -1 within)

  append_directory(${title}${within} ${directory})
  while(NOT within STREQUAL "")
    string(REGEX REPLACE "/[^/]*$" "" within ${within})
    get_filename_component(directory ${directory} DIRECTORY)
    append_directory(${title}${within} ${directory})
  endwhile()
  if(NOT module STREQUAL "" AND NOT DEFINED "licensed ${directory}")
    message(FATAL_ERROR " The Go module ${module} is linked in, but has no licence file to ship with it.\n"
                        " Found no LICENSE or COPYING in ${directory}.")
  endif()
endforeach()

file(RENAME ${OUTPUT}.part ${OUTPUT})
