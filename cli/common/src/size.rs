//! Sizes and addresses, written as the kernel's `memmap=` writes them.

use std::fmt;
use std::str::FromStr;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

const UNITS: [(char, u32); 4] = [('T', 40), ('G', 30), ('M', 20), ('K', 10)];

/// A number of bytes: decimal or hexadecimal, with an optional binary unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.to_ascii_uppercase();
        let (digits, shift) = UNITS
            .iter()
            .find_map(|&(unit, shift)| {
                let (digits, rest) = upper.split_once(unit)?;
                matches!(rest, "" | "B" | "IB").then_some((digits, shift))
            })
            .unwrap_or((&upper, 0));
        match digits.strip_prefix("0X") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => digits.parse(),
        }
        .ok()
        .and_then(|number| number.checked_mul(1 << shift))
        .map(Self)
        .ok_or_else(|| format!("'{text}' is not a size such as 256M or 2G"))
    }
}

/// Exact, in the largest unit that divides the size.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let divides = |&&(_, shift): &&(char, u32)| self.0 != 0 && self.0.trailing_zeros() >= shift;
        match UNITS.iter().find(divides) {
            Some((unit, shift)) => write!(f, "{}{unit}", self.0 >> shift),
            None => write!(f, "{}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for text in [
            "256M",
            "256m",
            "256MiB",
            "256MB",
            "262144K",
            "0x10000000",
            "0x100M",
        ] {
            assert_eq!(text.parse(), Ok(Size(256 * MIB)), "{text}");
        }
    }

    #[test]
    fn refuses_everything_else() {
        for text in [
            "",
            "M",
            "-1M",
            "1.5G",
            "1X",
            "1MM",
            "1M2",
            "0x",
            "16777216T",
        ] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn prints_what_it_reads() {
        for text in ["0", "1000", "4K", "1025M", "3G", "2T"] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), text);
        }
    }
}
