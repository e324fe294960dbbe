//! The report that CI systems read.

use super::Report;
use crate::terminal;

fn escaped(text: &str) -> String {
    let entities = [
        ("&", "&amp;"),
        ("<", "&lt;"),
        (">", "&gt;"),
        ("\"", "&quot;"),
        ("\u{fffe}", ""),
        ("\u{ffff}", ""),
    ];
    entities
        .iter()
        .fold(terminal::line(text), |text, (plain, entity)| {
            text.replace(plain, entity)
        })
}

pub(super) fn of(report: &Report) -> String {
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites tests=\"{}\" failures=\"{}\">\n",
        report.cases.len(),
        report.failed
    );
    for cases in report.cases.chunk_by(|one, other| one.suite == other.suite) {
        let (suite, failed) = (
            escaped(&cases[0].suite),
            cases.iter().filter(|own| !own.failures.is_empty()).count(),
        );
        xml += &format!(
            "  <testsuite name=\"{suite}\" tests=\"{}\" failures=\"{failed}\">\n",
            cases.len()
        );
        for case in cases {
            let place = case
                .location
                .as_ref()
                .map(|own| format!(" file=\"{}\" line=\"{}\"", escaped(&own.file), own.line));
            xml += &format!(
                "    <testcase classname=\"{suite}\" name=\"{}\"{}",
                escaped(&case.name),
                place.unwrap_or_default()
            );
            xml += &match &Vec::from_iter(case.failures.iter().map(|own| escaped(own)))[..] {
                [] => "/>\n".to_owned(),
                all => format!(
                    "><failure message=\"{}\">{}</failure></testcase>\n",
                    all[0],
                    all.join("\n")
                ),
            };
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}
