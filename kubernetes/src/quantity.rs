//! Kubernetes' way to write a number, such as `64Mi`, `1.500G` or `1e9`.

/// Rounds down. `None` for what is negative, malformed, or more than Kubernetes can count.
pub fn parse(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let position = |units: &[&str]| units.iter().position(|unit| *unit == suffix);
    let binary = position(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let decimal = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let (shift, exponent): (usize, i32) = match (binary, decimal) {
        (Some(index), _) => (10 * index, 0),
        (_, Some(index)) => (0, 3 * index as i32 - 9),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let exponent = exponent.checked_sub(fraction.len().try_into().ok()?)?;
    let power = 10u128.checked_pow(exponent.unsigned_abs())?;
    let value = digits.checked_mul(1 << shift)?;
    let value = match exponent {
        0.. => value.checked_mul(power)?,
        _ => value / power,
    };
    Some(i64::try_from(value).ok()? as u64)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_each_form() {
        for (text, value) in [
            ("0", 0),
            ("4096", 4096),
            ("512Ki", 512 << 10),
            ("1Ti", 1 << 40),
            ("1.5Gi", 3 << 29),
            ("+12k", 12_000),
            ("1.500G", 1_500_000_000),
            ("2000m", 2),
            ("1E", 1_000_000_000_000_000_000),
            ("12e6", 12_000_000),
            ("12E+6", 12_000_000),
            ("1200e-2", 12),
        ] {
            assert_eq!(parse(text), Some(value), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "Mi", "-1", "1MB", "1K", "1..2", "8Ei", "1e99", "1e"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
