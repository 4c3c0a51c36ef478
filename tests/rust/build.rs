fn main() {
    motte_build::Enclave::new("checks-enclave")
        .config("enclave/config.xml")
        .build();
}
