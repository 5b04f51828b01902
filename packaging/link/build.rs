//! Cargo's build script. It links an optimized glibc build, such as that of `cargo install`, in the
//! order that packaging/order wrote. packaging/build does the same for musl.

use std::env;
use std::fs;
use std::path::Path;
use std::process::Command;

/// For code and constants, since each mapping costs time in every fork and exit.
const ONE_MAPPING: &str = "-Wl,--no-rosegment";

fn main() {
    if variable("PROFILE") != "release" {
        println!("cargo::rerun-if-changed=packaging/link/build.rs");
        return;
    }
    // A new order, for either C library, needs a new link.
    println!("cargo::rerun-if-changed=packaging/link");
    let script = format!("-T{}/packaging/link/gnu.ld", variable("CARGO_MANIFEST_DIR"));
    for argument in [&script, ONE_MAPPING] {
        if variable("CARGO_CFG_TARGET_ENV") == "gnu" && linker_accepts(argument) {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
}

/// Tries `argument` on an empty program, since some linkers, such as mold and gold, cannot read the script.
fn linker_accepts(argument: &str) -> bool {
    let dir = variable("OUT_DIR");
    let source = Path::new(&dir).join("empty.rs");
    fs::write(&source, "fn main() {}").expect("cannot write to OUT_DIR");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source).args(["--out-dir", &dir, "--target", &variable("TARGET")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.arg(format!("-Clink-arg={argument}")).output().is_ok_and(|output| output.status.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
