//! Generates bindings from the installed header; the binding crates each build their own rdma-core.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-lib=ibverbs");
    bindgen::builder()
        .header_contents("verbs.h", "#include <infiniband/verbs.h>")
        .allowlist_item("ibv_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .generate()?
        .write_to_file(PathBuf::from(std::env::var("OUT_DIR")?).join("verbs.rs"))?;
    Ok(())
}
