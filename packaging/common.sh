# Functions for the scripts in this folder, which run from the root of the tree.
# shellcheck shell=bash

fail() {
  printf '%s: %s\n' "$0" "$*" >&2
  exit 1
}

# Installs those of the given Debian packages that are missing.
install_packages() {
  command -v apt-get >/dev/null || fail "this needs Debian, or a system derived from it"
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  for package; do
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "packages are missing; as root, run: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  "${apt[@]}" update
  "${apt[@]}" install --no-install-recommends "${missing[@]}"
}
