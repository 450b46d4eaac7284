//! Keeps the relocations, which tell who can panic, and adds defmt's linker script.

fn main() {
    println!("cargo::rustc-link-arg=--emit-relocs");
    if std::env::var_os("CARGO_FEATURE_DEFMT").is_some() {
        println!("cargo::rustc-link-arg=-Tdefmt.x");
    }
}
