//! Sets `cfg(small)` in a build for size.
//!
//! Short functions of the data paths are inlined in a build for speed. The compiler would copy
//! them into every caller in a build for size too, so there they are marked to be called.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(small)");
    if std::env::var("OPT_LEVEL").is_ok_and(|level| level == "s" || level == "z") {
        println!("cargo::rustc-cfg=small");
    }
}
