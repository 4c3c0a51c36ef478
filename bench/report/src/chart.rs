//! The round trips as a bar chart in SVG.

use crate::experiments::{CROSSINGS, MODES};
use crate::records::Records;
use crate::targets::INSTRUCTIONS;

const COLOURS: [&str; 3] = ["#4477aa", "#66ccee", "#ee7733"];
const LEFT: f64 = 220.0;
const LONGEST: f64 = 420.0;
const BAR: usize = 18;

pub fn svg(records: &Records) -> String {
    let mut bars = Vec::new();
    for (name, targets) in INSTRUCTIONS {
        for (index, mode) in MODES.into_iter().enumerate() {
            let target = records.are_emulated().then_some(targets[index]);
            bars.extend(
                records
                    .cost(name, mode)
                    .map(|cost| (name, index, cost, target)),
            );
        }
    }
    let ends = bars.iter().flat_map(|bar| [Some(bar.2), bar.3]).flatten();
    let scale = LONGEST / ends.fold(1.0, f64::max);

    let (mut body, mut y, mut group) = (String::new(), 30, "");
    for (name, index, cost, target) in bars {
        if std::mem::replace(&mut group, name) != name {
            y += BAR / 2;
            let label = CROSSINGS.iter().find(|crossing| crossing.0 == name);
            body += &text(10.0, y, label.map_or(name, |crossing| crossing.1));
        }
        let (width, colour, height) = (cost * scale, COLOURS[index], BAR - 3);
        body += &text(LEFT - 26.0, y, &MODES[index].to_uppercase());
        body += &format!(
            "<rect x='{LEFT}' y='{y}' width='{width:.1}' height='{height}' fill='{colour}'/>\n"
        );
        body += &text(LEFT + LONGEST + 12.0, y, &format!("{cost:.0}"));
        if let Some(x) = target.map(|target| LEFT + target * scale) {
            body += &format!("<rect x='{x:.1}' y='{y}' width='2' height='{height}'/>\n");
        }
        y += BAR;
    }
    let title = if records.are_emulated() {
        "Instructions for a round trip on an emulated server; the black marks are the targets"
    } else {
        "Cycles for a round trip"
    };
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='710' height='{}' font-family='sans-serif' \
         font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n{}{body}</svg>\n",
        y + BAR / 2,
        text(10.0, 8, title),
    )
}

fn text(x: f64, top: usize, content: &str) -> String {
    format!("<text x='{x}' y='{}'>{content}</text>\n", top + 12)
}
