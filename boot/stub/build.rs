//! Gives each segment its own pages, so that each can become a section of the image.

fn main() {
    for option in ["-zseparate-loadable-segments", "-znorelro", "--strip-all"] {
        println!("cargo::rustc-link-arg-bins={option}");
    }
}
