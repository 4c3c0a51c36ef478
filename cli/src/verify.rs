//! `motte verify`: judges a quote, or a TLS server's, by a policy.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use motte_abi::sgx::ReportData;
use motte_common::{files, output, pem};
use motte_verifier::{Policy, Quote, Verdict, digits, verify, verify_any_report_data};

use crate::quote_file;
use crate::tls_server::{self, Starttls};

const REJECTED: u8 = 1;
const UNUSABLE: u8 = 2;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("freshness").required(true).args(["report_data", "any_report_data", "connect"]))]
#[command(after_help = "Exit status: 0 if accepted, 1 if rejected, 2 for unusable input.")]
pub struct Options {
    /// The quote, as sgx_qe_get_quote gives it, or in base64 or hexadecimal
    #[arg(required_unless_present = "connect", conflicts_with_all = ["connect", "starttls", "save_certificate"])]
    quote: Option<PathBuf>,
    /// What to accept; `motte policy` writes one
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// What the report data must be, such as your nonce; zeros pad it to 64 bytes
    #[arg(long, value_name = "HEX", value_parser = report_data)]
    report_data: Option<ReportData>,
    /// Accept any report data, and so a replayed quote, unless you check that data yourself
    #[arg(long)]
    any_report_data: bool,
    /// Judge the quote in this TLS server's certificate, in place of a file
    #[arg(long, value_name = "HOST:PORT")]
    connect: Option<String>,
    /// Ask for TLS first, in this protocol
    #[arg(long, value_name = "PROTOCOL")]
    starttls: Option<Starttls>,
    /// Write an accepted server's certificate, for a client to trust in place of an authority
    #[arg(long, value_name = "FILE")]
    save_certificate: Option<PathBuf>,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub fn run(self) -> Result<ExitCode> {
        let judged = self.judge().and_then(|verdict| {
            output::print(match self.json {
                true => serde_json::to_string_pretty(&verdict)? + "\n",
                false => format!("{verdict}\n"),
            })?;
            Ok(if verdict.is_accepted() { 0 } else { REJECTED })
        });
        Ok(ExitCode::from(judged.unwrap_or_else(|error| {
            eprintln!("motte: {error:#}");
            UNUSABLE
        })))
    }

    fn judge(&self) -> Result<Verdict> {
        let policy = files::read_policy(&self.policy)?;
        let Some(path) = &self.quote else {
            return self.judge_server(&policy);
        };
        let bytes = quote_file::read(path)?;
        let quote = Quote::parse(&bytes).with_context(|| path.display().to_string())?;
        Ok(match &self.report_data {
            Some(data) => verify(&quote, &policy, data),
            None => verify_any_report_data(&quote, &policy),
        })
    }

    fn judge_server(&self, policy: &Policy) -> Result<Verdict> {
        let address = self.connect.as_ref().context("name a quote or a server")?;
        let (verdict, certificate) = tls_server::judge(address, self.starttls, policy)
            .with_context(|| format!("cannot verify {address}"))?;
        if let Some((path, certificate)) = self.save_certificate.as_ref().zip(certificate) {
            files::write(path, pem::certificate_text(&certificate).as_bytes())?;
        }
        Ok(verdict)
    }
}

fn report_data(text: &str) -> Result<ReportData, &'static str> {
    // An empty value is more likely an unset variable than a request for zeros.
    let given = digits::parse(text).filter(|given| (1..=64).contains(&given.len()));
    let given = given.ok_or("expected 1 to 64 bytes, as pairs of hexadecimal digits")?;
    let mut data = [0; 64];
    data[..given.len()].copy_from_slice(&given);
    Ok(data)
}
