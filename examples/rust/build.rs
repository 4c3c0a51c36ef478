fn main() {
    motte_build::Enclave::new("vault-enclave")
        .config("enclave/config.xml")
        .build();
}
