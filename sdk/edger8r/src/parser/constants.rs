//! Constant expressions, which macros such as `#define SIZE (4 * 1024)` leave behind.

use super::Parser;
use crate::error::Result;
use crate::lexer::Token;

/// From the loosest binding to the tightest, as in C.
const OPERATORS: &[&[&str]] = &[&["|"], &["&"], &["<<", ">>"], &["+", "-"], &["*", "/", "%"]];

impl Parser<'_> {
    pub(super) fn constant(&mut self) -> Result<i128> {
        self.operation(0, 0)
    }

    pub(super) fn size(&mut self) -> Result<u64> {
        let at = self.here();
        let value = self.constant()?;
        u64::try_from(value).or_else(|_| at.fail(format!("a size cannot be {value}")))
    }

    fn operation(&mut self, level: usize, depth: usize) -> Result<i128> {
        let Some(operators) = OPERATORS.get(level) else {
            return self.operand(depth);
        };
        let mut value = self.operation(level + 1, depth)?;
        while let Some(operator) = operators.iter().find(|operator| self.accept(operator)) {
            let at = self.here();
            let right = self.operation(level + 1, depth)?;
            value = apply(operator, value, right)
                .filter(|value| value.unsigned_abs() <= u64::MAX.into())
                .ok_or_else(|| {
                    at.error(format!("{value} {operator} {right} has no 64-bit value"))
                })?;
        }
        Ok(value)
    }

    fn operand(&mut self, depth: usize) -> Result<i128> {
        self.check_nesting(depth)?;
        if self.accept("-") {
            return Ok(-self.operand(depth + 1)?);
        }
        if self.accept("(") {
            let value = self.operation(0, depth + 1)?;
            self.expect(")")?;
            return Ok(value);
        }
        match self.peek() {
            Token::Number(value) => {
                self.next += 1;
                Ok(value.into())
            }
            Token::Word(name) => self.here().fail(format!(
                "`{name}` is not a number; a macro must come from #define or #include, not `include`"
            )),
            _ => self.unexpected("a number"),
        }
    }
}

fn apply(operator: &str, left: i128, right: i128) -> Option<i128> {
    let power_of_two = || (0..64).contains(&right).then(|| 1i128 << right);
    match operator {
        "|" => Some(left | right),
        "&" => Some(left & right),
        "<<" => left.checked_mul(power_of_two()?),
        ">>" => left.checked_div_euclid(power_of_two()?),
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        "/" => left.checked_div(right),
        _ => left.checked_rem(right),
    }
}
