//! Links the image at its fixed address, with the library that `build.mk` makes of `libos-cipher`.

fn main() {
    let folder = env!("CARGO_MANIFEST_DIR");
    println!("cargo::rerun-if-changed=image.ld");
    println!("cargo::rustc-link-arg-bins=--script={folder}/image.ld");
    println!("cargo::rerun-if-env-changed=LIBOS_CIPHER");
    if let Ok(library) = std::env::var("LIBOS_CIPHER") {
        println!("cargo::rerun-if-changed={library}");
        println!("cargo::rustc-link-arg-bins={library}");
    }
}
