# Turns the functions that calls use into a linker script.
# shellcheck shell=bash

# Arguments: the program's object file, the archive of its C library, and the file with the names of the functions.
linker_script() {
  echo '/* Written by packaging/order. */'
  echo 'SECTIONS { .hot : {'
  echo '*crt*.o(.text .text.*)'
  section_patterns <(constant_references "$1") <(library_members "$2") "$3" | generalize
  echo '} } INSERT BEFORE .text;'
  variables_on_one_page
}

# After a fork, each page that is written to is copied. What comes before that page is large, and few calls use it.
variables_on_one_page() {
  cat <<'END'
SECTIONS { .variables : {
*(.data._R*3std*) *libc.a:*.lo(.bss.keys .bss.__pthread_tsd_main .bss.__malloc_context)
. = ALIGN(4096);
*(.data._R*5mutex* .bss._R*5mutex* .data._R*8dlmalloc* .bss._R*8dlmalloc* .bss._R*3std*)
*libc.a:*.lo(.data .data.* .bss .bss.* COMMON)
} } INSERT BEFORE .data;
END
}

# Prints a function or a constant, and the section of a constant that it refers to, on each line.
constant_references() {
  readelf --relocs --wide "$1" | awk -F "[ ']+" '
    $1 == "Relocation" { from = $3; sub(/^\.rela(\.text(\.unlikely)?\.)?/, "", from) }
    $5 ~ /^\.rodata/ { print from, $5 }'
}

# Prints a symbol, and the object file that has it, on each line.
library_members() {
  nm --print-file-name --defined-only --quiet "$1" | sed -E 's/.*:([^:]+):[0-9a-f]+ . (.*)/\2 \1/'
}

# A Rust function is followed by its constants. A C function is placed with its whole object file.
section_patterns() {
  awk '
    function print_constants(of, sections, count, i) {
      count = split(constants[of], sections)
      for (i = 1; i <= count; i++) if (!seen[sections[i]]++) { print "*(" sections[i] ")"; print_constants(sections[i]) }
    }
    FILENAME == ARGV[1] { constants[$1] = constants[$1] " " $2; next }
    FILENAME == ARGV[2] { members[$1] = members[$1] "*libc.a:" $2 "(.text .text.* .rodata .rodata.*)\n"; next }
    $1 in members { printf "%s", members[$1]; next }
    { print "*(.text*." $1 ")"; print_constants($1) }' "$@"
}

# Puts wildcards in place of the hashes, offsets and serial numbers that change with the compiler and the dependencies.
generalize() {
  sed -E 's/Cs[0-9A-Za-z]{9,11}_/Cs*_/g; s/B[0-9A-Za-z]{1,2}_/B*_/g; /_R/ s/\.[0-9]+\)$/*)/' | awk '!seen[$0]++'
}
