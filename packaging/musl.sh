# Compiles the static musl binary of a release.
# shellcheck shell=bash

musl_target=$(uname -m)-unknown-linux-musl
# With its symbols, which packaging/order needs.
# shellcheck disable=SC2034 # Read by the scripts that include this one.
musl_binary=target/$musl_target/release/mutex

# Any arguments go to the compiler.
# shellcheck disable=SC2120
build_musl_binary() {
  command -v cargo >/dev/null || fail "cargo is not on PATH; install Rust first"
  install_packages binutils gcc libc6-dev musl-tools

  # With these last two, functions are named by their types and constants by their contents, so the link order outlasts changes.
  local flags=(-Ctarget-feature=+crt-static -Crelocation-model=static -Csymbol-mangling-version=v0 --emit=llvm-bc)
  local variables=(TARGET_CC=musl-gcc) options=() cache source
  cache=$PWD/target/packaging/rust-$(rust_release)

  # The cache shows that rustup has been asked before, and had nothing.
  if ! has_musl_target && [[ ! -d $cache ]] && command -v rustup >/dev/null; then
    timeout 120 rustup target add "$musl_target" || true
  fi
  if ! has_musl_target; then
    echo "Rust has no $musl_target here, so its standard library is built too." >&2
    source=$(rustc --print sysroot)/lib/rustlib/src/rust
    if [[ ! -d $source/library ]]; then
      source=$cache/conda/lib/rustlib/src/rust
      [[ -d $source/library ]] || fetch_rust_source "$cache/conda"
    fi
    [[ -f $cache/unwind/libunwind.a ]] || build_unwinder "$source/src/llvm-project/libunwind" "$cache/unwind"
    # Cargo has no other way to take the source from outside the toolchain.
    variables+=(RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT="$source/library")
    options+=('-Zbuild-std=std,panic_abort' -Zbuild-std-features=)
    flags+=(-Clink-self-contained=no -Clinker=musl-gcc -Lnative="$cache/unwind")
  fi

  # Large functions are not inlined, so that the link order can leave out those that a call does not use.
  # Code and constants share one mapping, since each mapping costs time in every fork and exit.
  env "${variables[@]}" CARGO_ENCODED_RUSTFLAGS="$(IFS=$'\x1f' && echo "${flags[*]}")" \
    cargo rustc --locked --release --bin mutex --target "$musl_target" --target-dir target "${options[@]}" \
    -- -Cstrip=none -Cllvm-args=--inline-max-stacksize=256 -Clink-arg=-Wl,-z,noseparate-code \
    -Clink-arg=-T"$PWD/packaging/link/musl.ld" "$@"
}

# The archive of the C library that the binary is linked with.
musl_library() {
  if has_musl_target; then
    echo "$(rustc --print target-libdir --target "$musl_target")/self-contained/libc.a"
  else
    echo "/usr/lib/$(uname -m)-linux-musl/libc.a"
  fi
}

rust_release() {
  rustc --version | cut -d ' ' -f 2
}

has_musl_target() {
  compgen -G "$(rustc --print target-libdir --target "$musl_target")/libstd-*.rlib" >/dev/null
}

# The source must be that of the compiler's own release, which rules out Debian's rust-src for most compilers.
fetch_rust_source() {
  command -v micromamba >/dev/null ||
    fail "Rust $(rust_release) has neither the target $musl_target nor the source of its standard library;" \
      "add one with rustup, or install micromamba, which can fetch the source"
  micromamba create --quiet --yes --no-deps --prefix "$1" --channel conda-forge "rust-src==$(rust_release)"
}

# The standard library links to an unwinder even when panics abort, and Debian has none for musl.
build_unwinder() (
  install_packages g++
  mkdir -p "$2"
  cd "$2" || exit
  compile=(musl-gcc -c -O2 -DNDEBUG -D_LIBUNWIND_IS_NATIVE_ONLY -funwind-tables -ffunction-sections -I "$1/include")
  "${compile[@]}" -fno-exceptions -fno-rtti "$1/src/libunwind.cpp"
  "${compile[@]}" "$1"/src/UnwindLevel1{,-gcc-ext}.c "$1"/src/UnwindRegisters{Save,Restore}.S
  ar rcs libunwind.a ./*.o
)
