//! Links with the kernel's own layout and defmt's table of strings.

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    println!(
        "cargo::rustc-link-arg=-T{}/layout.ld",
        env!("CARGO_MANIFEST_DIR")
    );
    println!("cargo::rustc-link-arg=-Tdefmt.x");
}
