//! Binds libibverbs, and the kernel's side of it, from the installed headers.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "driver")]
    {
        let headers = "#include <infiniband/verbs.h>\n#include <rdma/mthca-abi.h>";
        let bindings = bindgen::builder()
            .header_contents("peer.h", headers)
            .allowlist_item("(ibv|ib_uverbs|mthca)_.*")
            .prepend_enum_name(false)
            .derive_default(true)
            .layout_tests(false)
            .generate()?;
        bindings.write_to_file(std::env::var("OUT_DIR")? + "/peer.rs")?;
    }
    Ok(())
}
