//! Links the image at its fixed address.

fn main() {
    let folder = env!("CARGO_MANIFEST_DIR");
    println!("cargo::rerun-if-changed=image.ld");
    println!("cargo::rustc-link-arg-bins=--script={folder}/image.ld");
}
